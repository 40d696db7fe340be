import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from preflight.cli import COMMANDS
from tests.cli.parsing import command_of
from tests.conftest import PREFLIGHT, write_config
from tests.proxies import rewriting


def test_a_bare_url_needs_no_config(sim, cli):
    outcome = cli("--base-url", sim().url.removeprefix("http://").removesuffix("/v1"))
    assert outcome.exit == 0
    assert "on the simulator" in outcome.out
    assert outcome.out.splitlines()[-2].startswith("PASS  evidence/adhoc/")


def test_several_models_need_a_choice(sim, cli):
    serve = sim(through=rewriting(r'"data":\[', '"data":[{"id":"other"},'))
    outcome = cli("--base-url", serve.url)
    assert (outcome.exit, serve.requests, list(Path("evidence/adhoc").iterdir())) == (2, [], [])
    assert "--model: other, sim" in outcome.err


def test_a_dry_run_sends_and_writes_nothing(sim, cli):
    outcome = cli("--base-url", (serve := sim()).url, "--dry-run")
    assert (outcome.exit, serve.requests, os.listdir()) == (0, [], [])


@pytest.mark.parametrize("command", ["run", "verify", "bench", "pool", "nightly"])
def test_a_dry_run_keeps_to_json(command, cli):
    write_config("127.0.0.1:1")
    outcome = cli(command, "--tier", "fast", "--dry-run", "--json")
    assert (outcome.exit, outcome.json["kind"]) == (0, "dry-run")
    assert "would" in outcome.json["plan"][0]


@pytest.mark.slow
def test_init_writes_a_config_that_passes_and_never_overwrites(sim, cli):
    url = sim(context=8192, thinks=True, model='a "b"').url
    assert cli("init", "--base-url", url).exit == 0
    written = Path("preflight.toml").read_text()
    assert "this serve holds 8,192" in written
    assert cli("--tier", "fast").exit == 0
    assert cli("init", "--base-url", url).exit == 2
    assert Path("preflight.toml").read_text() == written


def test_the_curl_line_repeats_the_failing_request(sim, cli, monkeypatch):
    monkeypatch.setenv("KEY", "sk-right-key")
    serve = sim("tool-markup-leak", api_key="sk-right-key")
    printed = cli("--base-url", serve.url, "--checks", "tools", "--api-key-env", "KEY").out
    [line] = [line for line in printed.splitlines() if "Repeat: " in line]
    again = subprocess.run(line.partition(": ")[2], shell=True, capture_output=True, text=True)
    *of_the_run, repeated = serve.requests
    assert repeated in of_the_run
    assert '"finish_reason": "stop"' in again.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("serve_key", "code"), [("sk-hush/hush", "wrong-answer"), ("sk-other", "auth-rejected")]
)
def test_an_echoed_key_reaches_no_output(serve_key, code, sim, cli, monkeypatch):
    monkeypatch.setenv("KEY", "sk-hush/hush")
    tier = 'api_key_env = "KEY"\nheaders.X-Token = "hush-1"\nextra_body.api_key = "hush-2"'
    write_config(sim("echoes-the-key", api_key=serve_key).url, tier)
    outcome = cli("--checks", "smoke,tools,responses")
    files = [path.read_text() for path in Path("evidence").rglob("*") if path.is_file()]
    assert code in outcome.out
    assert "[secret]" in outcome.out
    assert not [text for text in [outcome.out, outcome.err, *files] if "hush" in text]


def on_a_terminal(*words, env=None):
    leader, follower = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "200"} | (env or {})
    with subprocess.Popen([*PREFLIGHT, *words], stdout=follower, stderr=follower, env=env):
        os.close(follower)
        screen = b""
        with suppress(OSError):
            while chunk := os.read(leader, 65536):
                screen += chunk
    os.close(leader)
    return screen.decode()


@pytest.mark.slow
def test_a_terminal_gets_live_progress_and_none_of_the_models_escapes(sim):
    screen = on_a_terminal(
        "--base-url", sim("echoes-the-key", ttft_ms=300).url, "--checks", "smoke"
    )
    assert "requests done" in screen
    assert "\x1b[2J" not in screen
    assert "\x07" not in screen
    assert "[bold red]" in screen


@pytest.mark.slow
def test_no_color_gives_plain_lines(sim):
    screen = on_a_terminal("--base-url", sim().url, "--checks", "smoke", env={"NO_COLOR": "1"})
    assert "\x1b" not in screen
    assert "smoke: pass" in screen


def test_demo_passes_one_serve_and_fails_the_other(cli):
    outcome = cli("demo", "--evidence-dir", "demo")
    assert outcome.exit == 0
    for part in ("PASS  demo/healthy", "FAIL  demo/broken", "context-truncated", "simulated"):
        assert part in outcome.out


@pytest.mark.slow
def test_sim_serves_until_it_is_stopped(cli):
    command = [*PREFLIGHT, "sim", "--port", "0", "--fault", "schema-ignored"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        url = process.stdout.readline().split()[-1]
        outcome = cli("--base-url", url, "--checks", "json", "--json")
        process.terminate()
    assert (outcome.causes, process.returncode) == (["schema-ignored"], 143)


def test_explain_gives_the_fix_for_each_engine(cli):
    assert (
        "On ollama: Start it with OLLAMA_CONTEXT_LENGTH" in cli("explain", "context-truncated").out
    )
    assert "did you mean 'context-truncated'" in cli("explain", "contxt-truncated").err


def test_explain_searches_by_words(cli):
    names = [line.split()[0] for line in cli("explain", "Truncated").out.splitlines()]
    assert set(names[:2]) == {"context-truncated", "input-truncated"}
    assert "context-truncated" in cli("explain", "ollama_context_length", "num_ctx").out
    assert cli("explain", "timeout").out.startswith("timeout (fails")


def test_checks_names_the_defaults_of_each_api(cli):
    listed = cli("checks").out
    assert "Default for chat: smoke, json, needle, tools\n" in listed
    assert "Default for completions: smoke, limits, needle\n" in listed


def test_a_check_can_be_excluded(sim, gate, cli):
    serve = sim("schema-ignored")
    outcome = gate(serve, "default,-needle,-tools")
    assert (outcome.causes, outcome.json["checks"]) == (["schema-ignored"], ["smoke", "json"])
    assert gate(serve, tier='checks = ["-json", "smoke", "json"]').json["checks"] == ["smoke"]
    assert cli("verify", "--tier", "fast", "--allow-simulated").exit == 0
    assert "did you mean 'needle'" in gate(serve, "all,-neddle").err
    assert "excludes every check" in gate(serve, "smoke,-smoke").err


def test_a_run_that_excludes_one_of_the_tiers_checks_does_not_verify(sim, gate, cli):
    assert gate(sim(), "smoke,json,-json", tier='checks = ["smoke", "json"]').exit == 0
    assert cli("verify", "--tier", "fast", "--allow-simulated", "--json").codes == {
        "evidence-weaker"
    }


def test_checks_lists_the_defaults_first(cli):
    names = [line.split()[0] for line in cli("checks").out.splitlines()]
    assert names[:4] == ["smoke", "json", "needle", "tools"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, cli):
    outcome = cli(command, "--help")
    assert (outcome.exit, outcome) == (0, cli(command, "-h"))
    assert f"Usage: preflight {command}" in outcome.out
    [example] = re.findall(r"Example:\n  preflight (.*)", outcome.out)
    assert command_of(shlex.split(example)) == command


def test_help_lists_a_commands_own_flags_first(cli):
    shown = cli("promote", "--help").out
    assert shown.index("--candidate FILE") < shown.index("--base-url") < shown.index("--junit")


@pytest.mark.parametrize("words", [["--help"], ["canary", "--help"]])
def test_help_imports_no_library(words):
    code = f"import sys, preflight.cli as c; c.main({words}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert not {"pydantic", "httpx", "rich", "numpy"} & set(loaded.split())
