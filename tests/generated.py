"""The JSON Schemas, and the parts of the docs that come from the code.

`make generate` rewrites them, and a test compares them. A page asks for a part with the lines
`<!--generated:NAME-->` and `<!--end-->`.
"""

import ast
import inspect
import json
import re
from itertools import pairwise
from pathlib import Path
from typing import get_type_hints

import preflight
from preflight.cli import GROUPS
from preflight.cli.parsing import OWN_FLAGS
from preflight.config.deployment import Gpu, Router, Rule, Tenant
from preflight.config.endpoint import Endpoint
from preflight.config.file import Sections
from preflight.config.latency import Latency
from preflight.evidence.codes import AREAS, catalogue
from preflight.evidence.document import Document
from preflight.evidence.kinds import KINDS
from preflight.grade.families import ENGINES, FAMILIES

ROOT = Path(__file__).parent.parent
PART = re.compile(r"(?s)(<!--generated:(\w+)-->\n).*?(<!--end-->)")
TABLES = {
    "The top level": Sections,
    "`[tiers.NAME]`": preflight.Tier,
    "`[tiers.NAME.latency]`": Latency,
    "`[router]`": Router,
    "`[tenants.NAME]`": Tenant,
    "`[gpus.NAME]`": Gpu,
    "`[[rules]]`": Rule,
}


def text(prose):
    """Keep Markdown from reading a token such as <think> as markup."""
    parts = re.split(r"(`[^`]*`)", prose)
    parts[::2] = (part.replace("<", "&lt;").replace("[", "\\[") for part in parts[::2])
    return "".join(parts)


def flag_line(option):
    names = ", ".join(option.opts)
    return f"- `{names}{f' {option.metavar}' if option.metavar else ''}`: {text(option.help)}"


def commands():
    shared = {}
    for heading, group in GROUPS.items():
        yield from (f"## {heading}", "")
        for command in group:
            yield from (f"### `{command.name}`", "")
            yield text(command.description)
            yield from ("", "```sh", f"preflight {command.example}", "```", "")
            for section, options in command.sections.items():
                if section == OWN_FLAGS:
                    yield from (*map(flag_line, options), "")
                else:
                    shared.setdefault(section, {}).update({opt.name: opt for opt in options})
    yield from ("## Shared flags", "", "A command's `--help` lists those that it takes.", "")
    for section, options in shared.items():
        yield from (f"### {section}", "", *map(flag_line, options.values()), "")


def field_docs(model):
    """Return the docstring of each field, with those of base classes first."""
    docs = {}
    for base in reversed(model.__mro__):
        if base.__module__.startswith("preflight."):
            for field, doc in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
                if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr):
                    docs[field.target.id] = " ".join(doc.value.value.split())
    return docs


def config():
    for heading, model in TABLES.items():
        yield from (f"## {heading}", "")
        docs = field_docs(model)
        if model is Router:
            yield from (f"As for a tier: `{'`, `'.join(Endpoint.model_fields)}`.", "")
            docs = {key: doc for key, doc in docs.items() if key not in Endpoint.model_fields}
        for key, doc in docs.items():
            field = model.model_fields[key]
            default = None if field.is_required() or field.default_factory else field.default
            shown = "" if default in (None, (), {}) else f" (`{json.dumps(default)}`)"
            yield f"- `{key}`{' (required)' if field.is_required() else shown}: {doc}"
        yield ""


def checks():
    listed = preflight.list_checks(config=None)
    for check in listed.checks:
        notes = ["exclusive"] * check.exclusive + [*check.apis] * ("chat" not in check.apis)
        aside = f" ({', '.join(notes)})" if notes else ""
        yield f"- `{check.name}`{aside}: {check.summary}"
    yield from ("", "The default checks are:", "")
    for api, names in listed.defaults.items():
        yield f"- For {api}: `{'`, `'.join(names)}`."


def codes():
    for area, title in AREAS.items():
        yield from (f"## {title}", "")
        for code in (code for code in catalogue().values() if code.area == area):
            notes = code.owner if code.effect == "fails" else f"{code.owner}; {code.effect}"
            yield f"- **`{code.name}`** ({notes}). {text(code.meaning)} *{text(code.fix)}*"
        yield ""


def functions():
    for name in sorted(preflight.__all__, key=lambda name: not name.startswith("run_")):
        function = getattr(preflight, name)
        if name.islower() and function.__module__.startswith("preflight.api."):
            given = inspect.signature(function).parameters.values()
            first = [
                "*" * (part.kind is part.VAR_POSITIONAL) + part.name
                for part in given
                if part.kind not in (part.KEYWORD_ONLY, part.VAR_KEYWORD)
            ]
            call = "await " * inspect.iscoroutinefunction(function) + f"{name}({', '.join(first)})"
            annotation = inspect.formatannotation(get_type_hints(function)["return"])
            returned = re.sub(r"[\w.]+\.", "", annotation)
            yield f"- `{call} -> {returned}`: {inspect.getdoc(function).splitlines()[0]}"


def formats():
    for name, kind in KINDS.items():
        if own := [key for key in kind.model_fields if key not in Document.model_fields]:
            yield f"- `{name}.json`: `{'`, `'.join(own)}`"


def parsers():
    yield f"| family | {' | '.join(ENGINES.values())} |"
    yield "|---" * (1 + len(ENGINES)) + "|"
    for family in FAMILIES:
        flags = (f"`{family.flags(engine, thinks=True)}`" for engine in ENGINES)
        yield f"| {family.name} | {' | '.join(flags)} |"


PARTS = {
    part.__name__: part for part in (commands, config, checks, codes, functions, formats, parsers)
}


def filled(match):
    lines = "\n".join(PARTS[match[2]]()).strip()
    return f"{match[1]}\n{lines}\n\n{match[3]}"


def generated_files():
    for page in sorted((ROOT / "docs").rglob("*.md")):
        if PART.search(page.read_text()):
            yield page, PART.sub(filled, page.read_text())
    for name, kind in KINDS.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        schema |= kind.model_json_schema(mode="serialization")
        yield (
            ROOT / "evidence" / "schemas" / f"{name}.schema.json",
            json.dumps(schema, indent=1) + "\n",
        )


if __name__ == "__main__":
    for path, content in generated_files():
        path.write_text(content)
