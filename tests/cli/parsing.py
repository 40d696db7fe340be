from preflight.cli import COMMANDS, root


def command_of(words):
    """The name of the command that these words would run. It raises where they don't parse."""
    name, *flags = words if words[0] in COMMANDS else ["run", *words]
    COMMANDS[name].make_context(name, flags, parent=root.make_context("preflight", [name]))
    return name
