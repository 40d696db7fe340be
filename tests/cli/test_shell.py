"""Flags as shells hand them over, variables, completion, -v and signals."""

import logging
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from preflight import __version__
from preflight.cli import COMMANDS
from preflight.cli.verbose import logging_to_stderr
from tests.conftest import PREFLIGHT, write_config
from tests.promote.conftest import make_site, site  # noqa: F401

URL, TIER = "PREFLIGHT_BASE_URL", "PREFLIGHT_TIER"


@pytest.fixture
def plan(cli, monkeypatch):
    write_config("127.0.0.1:1", rest='[tiers.other]\nbase_url = "127.0.0.1:2"')

    def dry_run(*words, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return cli(*words, "--dry-run")

    return dry_run


@pytest.mark.parametrize("command", ["run", "verify", "bench", "pool"])
@pytest.mark.parametrize(("name", "value", "port"), [(URL, "127.0.0.1:3", 3), (TIER, "other", 2)])
def test_a_variable_names_the_serve_and_says_so(command, name, value, port, plan):
    outcome = plan(command, **{name: value})
    assert (f"127.0.0.1:{port}/" in outcome.out, f"taken from {name}" in outcome.err) == (
        True,
        True,
    )


def test_either_flag_silences_both_variables(plan):
    both = {URL: "127.0.0.1:3", TIER: "other"}
    assert re.match(r"fast: .*:1/v1", plan("--tier", "fast", **both).out)
    assert re.match(r"adhoc: .*:4/v1", plan("--base-url", "127.0.0.1:4", **both).out)


def test_an_exported_url_never_redirects_an_exported_tier(plan):
    outcome = plan(**{URL: "127.0.0.1:3", TIER: "other"})
    assert (outcome.exit, "are both set" in outcome.err) == (2, True)


@pytest.mark.parametrize("name", [URL, TIER])
def test_no_variable_narrows_a_night_or_joins_a_sum_on_paper(name, plan, cli):
    lines = plan("nightly", **{name: "other"}).out.splitlines()
    assert [line.partition(":")[0] for line in lines[:2]] == ["fast", "other"]
    assert cli("pool", "--pool-tokens", "64k", "--json").json["verdict"] == "pass"


def test_a_variable_names_the_config_unless_a_flag_does(plan):
    Path("a b:c.toml").write_text('[tiers.far]\nbase_url = "127.0.0.1:5"')
    assert plan(PREFLIGHT_CONFIG="a b:c.toml").out.startswith("far: ")
    assert plan("--config", "preflight.toml", "--tier", "fast").exit == 0
    assert "gone.toml: No such file" in plan(PREFLIGHT_CONFIG="gone.toml").err
    assert plan("--tier", "fast", PREFLIGHT_CONFIG="").exit == 0


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--tier fast --output --dry-run", "--output needs a value"),
        ("--tier", "--tier needs a value"),
        ("--tier fast hunter22", "too many arguments"),
        ("--tier fast -khunter22", "unknown flag -k"),
        ("--tier fast --json=hunter22", "'--json' does not take a value"),
        ("--tier fast --wait soon", "--wait: 'soon' is not a duration"),
        ("http://me:hunter22@box", "no such command; pass a URL with --base-url"),
        ("nigthly", "did you mean 'nightly'?"),
        ("run", "pass --base-url URL, or --tier NAME (fast, other); see `preflight --help`"),
        ("--base-url 127.0.0.1:1 --needle-ctx 9", "flags: needle_ctx must be at least"),
        ("promote", "Missing option '--candidate'"),
        ("init", "pass --base-url or --from-router"),
        ("init --base-url 127.0.0.1:1 --output preflight.toml", "exists; --dry-run prints"),
        ("sim --slots 0", "'--slots': it must be at least 1"),
        ("ledger --used-mib a=1 --used-mib a=2", "--used-mib: a is given twice"),
    ],
)
def test_bad_usage_is_one_line(words, complaint, plan, cli):
    outcome = cli(*words.split())
    assert (outcome.exit, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert outcome.err.startswith("preflight: ")
    assert complaint in outcome.err
    assert "hunter22" not in outcome.err


def test_help_and_version(cli):
    assert cli("-h") == cli("--help") == cli("help")
    assert [name for name in COMMANDS if f"\n  {name} " not in cli("-h").out] == []
    assert cli("--version").out == f"preflight {__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ni", ["nightly"]),
        ("--base", ["--base-url"]),
        ("--json --needle", ["--needle-ctx"]),
        ("promote --cand", ["--candidate"]),
        ("--tier ", ["fast", "other"]),
        ("nightly --tier o", ["other"]),
        ("verify --config far.toml --tier ", ["a.b"]),
    ],
)
def test_completion(typed, offered, plan, cli, monkeypatch):
    Path("far.toml").write_text('[tiers."a.b"]\nneedle_ctx = 8k\n[tiers."a.b".latency]')
    monkeypatch.setenv("_PREFLIGHT_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"preflight {typed}")
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ") + 1))
    assert cli().out.split() == [f"plain,{word}" for word in offered]


def test_every_command_that_sends_requests_takes_v():
    quiet = [name for name, each in COMMANDS.items() if "verbose" not in str(each.params)]
    assert set(quiet) == {"waivers", "checks", "explain", "baseline", "report", "sim", "audit"}


def test_v_is_our_logger_alone_and_one_printable_line_a_record(capsys):
    with logging_to_stderr():
        logging.getLogger("preflight.gate").debug("a\n\x1b[2Jb")
        logging.getLogger("httpx").info("theirs")
    logging.getLogger("preflight.gate").debug("afterwards")
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith(r"preflight.gate: a\n\x1b[2Jb")


def test_v_logs_decisions_and_no_secret(site, cli, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ROUTER_TOKEN", "hunter22")
    site.configure('nightly_checks = ["smoke"]', reload=["sh", "-c", "echo $ROUTER_TOKEN; exit 1"])
    outcome = site.promote("-v")
    for part in ("verify: ", "so it is gated", "step reload: fail", "putting the old config back"):
        assert part in outcome.err
    assert ("reload-failed" in outcome.codes, "hunter22" in outcome.err) == (True, False)
    assert "fast: night: pass" in cli("nightly", "--tier", "fast", "-v").err
    assert "night: " not in cli("nightly", "--tier", "fast").err


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [["--tier", "fast", "--tier", "other"], ["bench", "--tier", "fast"]]
)
def test_a_signal_still_prints_the_result(words, sim):
    serve = sim(ttft_ms=5000)
    write_config(serve.url, rest=f'[tiers.other]\nbase_url = "{serve.url}"')
    with subprocess.Popen([*PREFLIGHT, *words], stdout=subprocess.PIPE, text=True) as process:
        while not serve.requests:
            assert process.poll() is None
            time.sleep(0.01)
        process.terminate()
        printed = process.communicate()[0]
    assert (process.returncode, "INCONCLUSIVE interrupted" in printed) == (143, True)


@pytest.mark.slow
def test_a_signal_does_not_wait_for_a_file_to_be_read():
    os.mkfifo("slow.log")
    # The second opens once the command is reading.
    with (
        subprocess.Popen([*PREFLIGHT, "pool", "--log", "slow.log"]) as process,
        open("slow.log", "w"),
    ):
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130


def with_no_reader(*words):
    """Run a command whose stdout and stderr are a pipe that nobody reads any more."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        return subprocess.run(
            [*PREFLIGHT, *words], stdout=pipe, stderr=pipe, check=False
        ).returncode


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "words", "code"),
    [((), ["-v"], 0), ((), ["nightly", "--json"], 0), (("special-token-leak",), [], 1)],
)
def test_a_closed_pipe_changes_neither_the_exit_code_nor_the_files(faults, words, code, sim):
    write_config(sim(*faults).url, 'checks = ["smoke"]\nnightly_checks = ["smoke"]')
    files = ["--output", "out.json", "--markdown", "out.md"]
    assert with_no_reader(*words, "--tier", "fast", *files) == code
    assert all(Path(name).read_text() for name in files[1::2])


@pytest.mark.slow
@pytest.mark.parametrize(("word", "code"), [("--help", 0), ("checks", 0), ("nigthly", 2)])
def test_a_closed_pipe_does_not_change_the_exit_code_of_other_commands(word, code):
    assert with_no_reader(word) == code


@pytest.mark.slow
@pytest.mark.parametrize(("redirect", "code"), [(">&- 2>&-", 0), (">/dev/full", 3)])
def test_a_closed_stdout_is_no_error_and_a_full_disk_is(redirect, code):
    words = [*PREFLIGHT, "pool", "--pool-tokens", "64k", "--json"]
    done = subprocess.run(["sh", "-c", f'"$@" {redirect}', "sh", *words], check=False)
    assert done.returncode == code
