"""Users' prompts are private on disk, are only cited in reports, and expire."""

import json
import os
import stat
from datetime import timedelta
from pathlib import Path

import pytest
from starlette.responses import JSONResponse

from preflight.evidence.document import now
from tests.conftest import write_config
from tests.nightly.conftest import nights  # noqa: F401
from tests.proxies import intercepting

from .conftest import asking, other_weights, write_rows

SECRET = "Zebulon"
REPORTS = {"--html": "r.html", "--markdown": "r.md", "--junit": "r.xml", "--textfile": "r.prom"}
REPORTING = [word for pair in REPORTS.items() for word in pair]


@pytest.fixture(autouse=True)
def new_files_are_world_readable():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def log():
    return write_rows("log.jsonl", [asking(f"{SECRET} asks about day {n}.") for n in range(8)])


@intercepting
async def quoting_errors(scope, body):
    if SECRET in (said := json.dumps(body.get("messages"))):
        return JSONResponse({"error": {"message": f"Can't parse {said}"}}, 400)
    return None


def holders():
    files = (path for path in Path("evidence").rglob("*") if path.is_file())
    return [path for path in files if SECRET in path.read_text()]


def is_private(path):
    guard = path.parent if path.parent.name == "requests" else path
    return stat.S_IMODE(guard.stat().st_mode) & 0o077 == 0


def published(outcome):
    return outcome.out + outcome.err + "".join(Path(name).read_text() for name in REPORTS.values())


def wait(monkeypatch, days):
    monkeypatch.setattr("preflight.evals.expiry.now", lambda: now() + timedelta(days=days))


@pytest.mark.slow
def test_a_comparison_cites_rows_unless_prompts_are_asked_for(sim, cli, log):
    words = ["compare", sim().url, sim(through=quoting_errors).url, "--suites", log, *REPORTING]
    for flags in (["--json", "--verbose"], ["--output", "out.json"]):
        outcome = cli(*words, *flags)
        assert (outcome.exit, SECRET in published(outcome)) == (1, False)
        assert all("line 3" in text for text in (outcome.out, Path("r.md").read_text()))
    assert SECRET not in published(cli("report", "out.json", *REPORTING))
    assert holders()
    assert all(map(is_private, [*holders(), Path("out.json")]))

    outcome = cli(*words, "--show-prompts")
    assert SECRET in outcome.out
    assert all(SECRET in Path(n).read_text() and is_private(Path(n)) for n in ("r.md", "r.html"))
    assert SECRET in cli("report", "out.json", "--show-prompts").out


def test_only_an_eval_of_the_users_files_is_private(sim, keep, compare, log):
    keep(sim(), "ours.json", "drift", 6)
    assert not any(map(is_private, [Path("ours.json"), *Path("evidence").rglob("eval.json")]))
    outcome = keep(sim(through=quoting_errors), "theirs.json", log, 8, *REPORTING)
    assert (outcome.codes, SECRET in published(outcome)) == ({"samples-failed"}, False)
    assert holders()
    assert all(map(is_private, [*holders(), Path("theirs.json")]))
    Path("printed.json").write_text(outcome.out)
    assert "cites your rows without their text" in compare("theirs.json", "printed.json", None).err


@pytest.mark.slow
def test_a_night_publishes_no_prompt(nights, sim, swap, cli, log):  # noqa: F811
    nights.serve = sim(through=swap)
    nights.configure(f'suites = ["{log}"]\nsamples = 8\nnightly_checks = ["drift"]')
    nights()
    nights.serve.settings.version, swap.wrappers = "0.2.0", [other_weights(), quoting_errors]
    outcome = cli("nightly", *REPORTING)
    assert (outcome.exit, "line 3" in outcome.out, SECRET in published(outcome)) == (1, True, False)
    assert SECRET not in published(cli("report", *REPORTING))
    assert {"nightly.json", "reference.json"} <= {path.name for path in holders()}
    assert all(map(is_private, holders()))


def test_another_user_gets_no_report_that_leaves_a_private_night_out(nights, cli, monkeypatch):  # noqa: F811
    nights()
    private = Path("evidence/fast", nights("nan-exclamations")["run_id"], "nightly.json")
    assert cli("report").exit == 0
    # Tests may run as root, who can read any file.
    private.write_text("")
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).resolve() != private.resolve())
    outcome = cli("report")
    assert (outcome.exit, "as the user who wrote it" in outcome.err) == (2, True)


@pytest.mark.parametrize("through", [lambda app: app, quoting_errors], ids=["wrong", "refused"])
def test_the_cases_of_a_gate_are_private_too(sim, cli, monkeypatch, through):
    case = asking(f"{SECRET} asks: what is 2 + 7?", name="sum", expect={"contains": SECRET})
    tier = f'checks = ["smoke"]\ncases = "{write_rows("c.jsonl", [case])}"'
    write_config(sim(through=through).url, tier, top="keep_days = 7")
    run = Path("evidence/fast", cli("--json", *REPORTING).json["run_id"])
    assert not any(SECRET in Path(name).read_text() for name in REPORTS.values())
    assert cli("replay", run, *REPORTING).exit == 1
    assert not any(SECRET in Path(name).read_text() for name in REPORTS.values())
    assert SECRET in cli("report", "--show-prompts").out
    assert all(map(is_private, holders()))

    wait(monkeypatch, 8)
    cli("eval", "--suites", "drift", "--samples", 1)
    assert holders() == []
    assert json.loads((run / "preflight.json").read_text())["verdict"] == "fail"


@pytest.mark.slow
def test_prompts_expire_in_every_folder_and_verdicts_stay(sim, cli, keep, log, monkeypatch):
    serve = sim()
    tier = f'checks = ["smoke"]\nsuites = ["{log}"]\nsamples = 8'
    write_config(serve.url, tier, top="keep_days = 7")
    cli("--tier", "fast")
    cli("baseline")
    keep(serve, "a.json", log, 8)
    cli("compare", "a.json", sim(through=quoting_errors).url)
    kept = holders()
    assert {"reference.json", "eval.json", "compare.json"} <= {path.name for path in kept}

    for days, left in ((6, kept), (8, [])):
        wait(monkeypatch, days)
        cli("eval", "--tier", "fast", "--suites", "drift", "--samples", 1)
        assert sorted(holders()) == sorted(left)
    assert json.loads(Path("evidence/adhoc/compare.json").read_text())["verdict"] == "fail"
    assert cli("--tier", "fast", "--checks", "drift").exit == 0


@pytest.mark.slow
def test_a_night_renews_the_suites_that_expired(nights, log, monkeypatch):  # noqa: F811
    tier = f'suites = ["{log}"]\nsamples = 8\nnightly_checks = ["drift"]'
    nights.configure(tier, top="keep_days = 7")
    nights()
    [reference] = holders()
    write_rows(log, [asking(f"A later user asks about day {n}.") for n in range(8)])
    wait(monkeypatch, 8)
    assert (nights()["statuses"], nights.exit, holders()) == ({"drift": "pass"}, 0, [])
    assert ("A later user" in reference.read_text(), is_private(reference)) == (True, True)
