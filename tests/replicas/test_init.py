import os
import tomllib
from pathlib import Path

import pytest
import yaml

from preflight.config.env_file import read_env_file
from tests.conftest import ROOT
from tests.live.servers import free_port

INPUTS = ROOT / "tests" / "inputs"


def row(route, model, info=None, **params):
    return {"model_name": route, "litellm_params": {"model": model, **params}, "model_info": info}


def write(name, *rows, **top):
    Path(name).write_text(yaml.safe_dump({"model_list": list(rows), **top}))


@pytest.mark.slow
def test_from_a_routers_config_to_a_verdict_in_two_commands(sim, cli, monkeypatch):
    one, two, big = sim(context=2048), sim("tool-markup-leak"), sim(model="big", api_key="sk-big-1")
    small = {"max_input_tokens": 2048}
    write(
        "more.yaml",
        row("team/heavy", "openai/big", small, api_base=big.url, api_key="os.environ/K"),
    )
    write(
        "router.yaml",
        row("fast", "hosted_vllm/sim", small, api_base=one.url, api_key="sk-written-down"),
        row("fast", "hosted_vllm/sim", api_base="os.environ/SECOND"),
        include=["more.yaml"],
    )
    Path(".env").write_text(f'export SECOND="{two.url}"  # the spare\nK=sk-big-1\n')
    made = cli("init", "--from-router", "router.yaml", "--env-file", ".env")
    assert (made.exit, "Export K " in made.out, "--all" in made.out) == (0, True, True)
    assert "sk-" not in made.out + Path("preflight.toml").read_text()

    monkeypatch.setenv("K", "sk-big-1")
    outcome = cli("--all", "--json", "--tool-batch", 2)
    fast, heavy = outcome.json["tiers"]
    assert (outcome.exit, heavy["tier"], heavy["verdict"]) == (1, "team-heavy", "pass")
    assert [cause["replicas"] for cause in fast["causes"]] == [[two.url]]
    assert "exists" in cli("init", "--from-router", "router.yaml").err
    assert "not both" in cli("--all", "--tier", "fast").err


@pytest.mark.parametrize(
    ("left_out", "why"),
    [
        (row("x", "anthropic/claude"), "hosted provider"),
        (row("x", "openai/gpt"), "hosted provider"),
        (row("x", "gpt-4o"), "hosted provider"),
        (row("x", "azure/gpt", api_base="https://azure.invalid"), "hosted provider"),
        (row("x", "openai/m", api_base="https://openrouter.ai/api/v1"), "hosted provider"),
        (row("x", "openai/m", api_base="os.environ/NOT_SET"), '"NOT_SET" is not set'),
        (row("x", "acme/m", api_base="http://a.invalid"), "names no provider"),
        (row("x/*", "openai/*", api_base="http://a.invalid"), "no one route"),
        (row("x", "openai/m", {"mode": "audio_speech"}, api_base="http://a.invalid"), "its API"),
        (row("x", "openai/m", api_base="http://me:hunter2@a.invalid"), "holds credentials"),
        (row("x", "openai/m", api_base="http://a.invalid/sk-hunter2/v1"), "hold a key"),
    ],
)
def test_what_is_left_out_gets_a_note(cli, sim, left_out, why, monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.delenv(name, raising=False)
    kept = row(
        "a\n[b]", "openai/m", api_base=sim().url.replace("/v1", "/llama-3.1-70b-instruct/v1")
    )
    write("r.yaml", kept, left_out)
    text = cli("init", "--from-router", "r.yaml", "--dry-run").out
    assert [tier["route"] for tier in tomllib.loads(text)["tiers"].values()] == ["a\n[b]"]
    assert (why in text, "hunter2" in text) == (True, False)


def test_rows_that_differ_in_their_model_are_tiers_apart(cli, sim):
    write("r.yaml", *(row("a.b", f"openai/{m}", api_base=sim(model=m).url) for m in "xy"))
    tiers = tomllib.loads(cli("init", "--from-router", "r.yaml", "--dry-run").out)["tiers"]
    assert {name: each["model"] for name, each in tiers.items()} == {"a.b": "x", "a.b-2": "y"}


@pytest.mark.parametrize(
    ("declared", "window", "is_overpromised"),
    [(None, 8192, False), ("4096", 4096, False), (16384, 8192, True)],
)
def test_a_serve_is_asked_for_its_window(declared, window, is_overpromised, sim, cli):
    serve, info = sim(context=8192, api_key="sk-small-1"), {"max_input_tokens": declared}
    write("r.yaml", row("fast", "openai/sim", info, api_base=serve.url, api_key="sk-small-1"))
    made = cli("init", "--from-router", "r.yaml")
    text = Path("preflight.toml").read_text()
    assert tomllib.loads(text)["tiers"]["fast"]["needle_ctx"] == window
    assert ("The router promises" in made.out, "sk-small" in text) == (is_overpromised, False)
    serve.settings.api_key = None
    assert cli("--checks", "needle").exit == 0


def test_a_serve_that_is_down_still_gets_its_tier(cli):
    write("r.yaml", row("fast", "openai/sim", api_base=f"http://127.0.0.1:{free_port()}/v1"))
    text = cli("init", "--from-router", "r.yaml", "--dry-run").out
    assert (list(tomllib.loads(text)["tiers"]), "not tell its window" in text) == (["fast"], True)


def test_a_rerank_row_keeps_its_quoted_window(sim, cli):
    text = (INPUTS / "litellm-rerank-row.yaml").read_text()
    Path("r.yaml").write_text(text.replace("http://127.0.0.1:25001", sim().url[:-3]))
    tier = tomllib.loads(cli("init", "--from-router", "r.yaml", "--dry-run").out)["tiers"]["rerank"]
    assert (tier["api"], tier["needle_ctx"]) == ("rerank", 512)


def test_addresses_in_the_routers_database_are_explained(cli):
    outcome = cli("init", "--from-router", INPUTS / "litellm-credentials-in-db.yaml")
    assert (outcome.exit, "--env-file" in outcome.err) == (2, False)
    assert all(part in outcome.err for part in ('"box-a"', "its database", "GET /credentials"))


@pytest.mark.parametrize(
    ("text", "said"),
    [("a: [", "not valid YAML"), ("a: 1", "no LiteLLM config"), ("model_list: []", "no serve")],
)
def test_a_file_with_no_route_writes_nothing(cli, text, said):
    Path("r.yaml").write_text(text)
    outcome = cli("init", "--from-router", "r.yaml")
    assert (outcome.exit, said in outcome.err, Path("preflight.toml").exists()) == (2, True, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_as_people_write_it(encoding):
    lines = [
        "# A=0",
        "A = 1 # one",
        "export B='${A} #'",
        'C="${A}-${NO:-2}',
        'x"',
        "D=",
        "E",
        "F=a#b",
    ]
    Path("e").write_bytes("\r\n".join(lines).encode(encoding))
    read = read_env_file(Path("e"), {"E": "kept"})
    assert read == {"A": "1", "B": "${A} #", "C": "1-2\nx", "D": "", "E": "kept", "F": "a#b"}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("$A:${A}", "1:1"),
        ("${NO:-${EMPTY:-${A}x}y}z}", "1xyz}"),
        ("${EMPTY-d}${NO-e}${A:-${NO:?}}", "e1"),
        ("${A:?set it}${EMPTY?}", "1"),
        ("${A:+on}${EMPTY:+off}", "on"),
        ('"pa$word$$A\\$A$"', "pa$word$A$A$"),
    ],
)
def test_an_env_file_expands_as_in_compose(written, read):
    Path("e").write_text(f"X={written}\n")
    assert read_env_file(Path("e"), {"A": "1", "EMPTY": ""})["X"] == read


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("A=1\n\nB=${UNSET_HERE:?hunter2}", "line 3 requires a variable"),
        ("A=${B:-hunter2", "line 1: a ${ is not closed"),
        ("A=${B/hunter2}", "line 1: expected ${NAME}"),
        ("A=hunter2\n" + "A=${A}${A}${A}\n" * 99, "expand to over 4 MiB"),
    ],
    ids=["required", "unclosed", "unknown", "growing"],
)
def test_what_an_env_file_cannot_expand_is_refused(cli, text, said):
    write("r.yaml")
    Path("e").write_text(text)
    outcome = cli("init", "--from-router", "r.yaml", "--env-file", "e")
    assert (outcome.exit, said in outcome.err, "hunter2" in outcome.err) == (2, True, False)


@pytest.mark.parametrize(("name", "said"), [("e", "over 1 MiB"), ("r.yaml", "over 4 MiB")])
def test_a_huge_file_is_refused_before_it_is_read_whole(cli, name, said):
    write("r.yaml")
    Path("e").touch()
    os.truncate(name, 2**36)
    outcome = cli("init", "--from-router", "r.yaml", "--env-file", "e")
    assert (outcome.exit, said in outcome.err) == (2, True)


def test_a_bad_line_of_an_env_file_is_not_quoted(cli):
    write("r.yaml")
    Path("e").write_text('A=1\nKEY="hunter2\n')
    error = cli("init", "--from-router", "r.yaml", "--env-file", "e").err
    assert ("line 2" in error, "hunter2" in error) == (True, False)
