import json
import subprocess
import time
from pathlib import Path

import anyio
import pytest

from preflight import Tier, run_compare, run_eval
from tests.conftest import PREFLIGHT, write_config

from .conftest import Mortal, asking, failing_on, sums, write_rows, wrong_on


@pytest.mark.slow
def test_equal_serves_are_asked_until_they_pass(sim, compare):
    outcome = compare(sim(), sim(), "tools", "--max-drop", 0.15)
    [suite] = outcome.json["suites"]
    assert (outcome.exit, outcome.json["changed"]) == (0, None)
    assert (suite["samples"], suite["level"], suite["control"], suite["lost"]) == (50, 2, 1, 0)


@pytest.mark.slow
def test_a_drop_fails_and_its_answers_are_shown(sim, cli):
    control, worse = sim(), sim(through=wrong_on(0.5))
    files = ["--html", "p.html", "--junit", "j.xml", "--markdown", "m.md", "--textfile", "t.prom"]
    outcome = cli("compare", control.url, worse.url, "--suites", "language", "--seed", 1, *files)
    assert (outcome.exit, "FAIL suite-worse" in outcome.out) == (1, True)
    assert "No <b>idea</b>." in outcome.out
    assert "<td>No &lt;b&gt;idea&lt;/b&gt;.</td>" in Path("p.html").read_text()
    assert '<testcase classname="adhoc.compare" name="language"' in Path("j.xml").read_text()
    # Each live side is kept as an eval.
    [folder] = Path("evidence/adhoc").glob("2*")
    assert cli("compare", folder / "control.json", folder / "candidate.json").exit == 1
    assert cli("compare", folder / "candidate.json", folder / "control.json").exit == 0


def test_too_few_samples_say_how_many_would_do(sim, compare):
    outcome = compare(sim(), sim(), write_rows("c.jsonl", sums(20)))
    assert (outcome.exit, outcome.codes) == (3, {"suite-unsettled"})
    assert 53 <= outcome.json["suites"][0]["more_samples"] <= 70


@pytest.mark.slow
def test_errors_are_wrong_answers_and_hide_no_drop(sim, compare):
    cases, flaky = write_rows("c.jsonl", sums(80)), sim(through=failing_on(0.25))
    outcome = compare(sim(), flaky, cases)
    [suite] = outcome.json["suites"]
    assert (outcome.exit, outcome.codes) == (1, {"suite-worse", "http-error"})
    assert (suite["samples"], suite["lost"]) == (80, suite["candidate_errors"])
    # The control fails on just those that the candidate gets wrong.
    outcome = compare(flaky, sim(through=wrong_on(0.25)), cases)
    assert (outcome.json["suites"][0]["drop"], outcome.exit) == (0, 3)


def test_a_control_that_gets_nothing_right_proves_nothing(sim, compare):
    outcome = compare(sim("template-missing"), sim("template-missing"), "chains")
    assert (outcome.exit, outcome.codes) == (3, {"suite-too-hard"})


@pytest.mark.slow
def test_a_file_stands_for_a_serve_that_is_gone(sim, keep, compare):
    keep(sim(), "before.json", f"drift,{write_rows('c.jsonl', sums(9))}", 9)
    Path("c.jsonl").unlink()
    write_config((after := sim()).url, "max_drop = 0.4\ntemperature = 0.1")
    outcome = compare("before.json", "fast", None)
    assert (outcome.exit, outcome.json["tier"], outcome.json["changed"]) == (0, "fast", False)
    assert outcome.codes == {"asked-differently"}
    assert outcome.json["candidate"]["requests"] == 9 * 3 == len(after.requests) - 2
    assert (
        compare("fast", "before.json", "c.jsonl", "--samples", 8).json["suites"][0]["samples"] == 8
    )


@pytest.mark.slow
def test_two_evals_pair_though_the_second_serve_is_worse(sim, keep, compare):
    keep(sim(), "a.json", "tools", 20)
    assert keep(sim("tool-markup-leak"), "b.json", "tools", 20).json["suites"][0]["level"] == 2
    assert compare("a.json", "b.json", None).codes == {"suite-worse", "tool-markup-leak"}


def test_other_questions_are_refused_until_they_are_asked_again(sim, keep, compare, cli):
    serve = sim()
    keep(serve, "a.json", "language", 10, "--seed", 1)
    keep(serve, "b.json", "language", 10, "--seed", 2)
    outcome = compare("a.json", "b.json", None)
    assert (outcome.exit, "seeds are 1 and 2" in outcome.err) == (2, True)
    cli("eval", "--base-url", serve.url, "--like", "a.json", "--output", "b.json")
    assert compare("a.json", "b.json", None, "--max-drop", 0.3).exit == 0


@pytest.mark.slow
def test_a_serve_that_dies_is_resumed(sim, keep, compare, cli):
    serve = sim(through=(life := Mortal(30)))
    cases = write_rows("c.jsonl", sums(80))
    died = keep(serve, "a.json", cases, 80)
    assert (died.exit, died.codes) == (3, {"serve-died"})
    assert died.json["suites"][0]["answered"] == 27
    outcome = compare("a.json", "a.json", None, "--max-drop", 0.5)
    assert (outcome.exit, outcome.codes) == (3, {"samples-missing", "sides-alike"})

    # Neither a resumption nor a new eval that finds the serve dead loses anything.
    assert [keep(serve, "a.json", cases, 80, *flags).exit for flags in (["--resume"], [])] == [3, 3]
    life.requests, serve.settings.version = 1000, "0.2.0"
    assert "version, fingerprint changed" in keep(serve, "a.json", cases, 80, "--resume").err
    serve.settings.version = "0.1.0"
    assert "other --samples" in keep(serve, "a.json", cases, 9, "--resume").err
    serve.requests.clear()
    resumed = keep(serve, "a.json", cases, 80, "--resume")
    assert (resumed.exit, resumed.json["suites"][0]["accuracy"]) == (0, 1)
    assert len(serve.requests) == 80 + 3  # The 27 that were right are asked again, as a test.


def test_an_eval_that_died_while_fitting_is_resumed(sim, keep, cli):
    serve = sim(through=(life := Mortal(5)))
    assert keep(serve, "a.json", "language", 4).json["suites"] == []
    life.requests = 1000
    resumed = cli("eval", "--base-url", serve.url, "--resume", "--json")
    assert (resumed.exit, resumed.json["suites"][0]["answered"]) == (0, 4)


@pytest.mark.slow
def test_a_candidate_that_dies_is_no_pass(sim, compare):
    cases = write_rows("c.jsonl", sums(40))
    outcome = compare(sim(), sim(through=Mortal(30)), cases, "--max-drop", 0.5)
    assert (outcome.exit, outcome.codes) == (3, {"serve-died", "samples-missing"})


def test_an_eval_tells_of_its_errors(sim, keep):
    cases = write_rows("c.jsonl", sums(30))
    for share, exit, cause in ((0.05, 0, []), (0.3, 1, ["http-error"])):
        outcome = keep(sim(through=failing_on(share)), "a.json", cases, 30)
        assert (outcome.exit, outcome.codes) == (exit, {"samples-failed", *cause})


def edited(change):
    def edit(text):
        change(table := json.loads(text))
        return json.dumps(table)

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "a,b\n1,2\n", "not a file of `preflight eval`"),
        (lambda text: text.replace("preflight/1", "preflight/9"), "upgrade preflight"),
        (lambda text: text.replace('"kind": "eval"', '"kind": "bench"'), "no eval"),
        (edited(lambda t: t["samples"][1].update(request={})), "samples.1.request"),
        (edited(lambda t: t["suites"][0].update(kind="log")), "of another kind"),
        (edited(lambda t: t["samples"].append(t["samples"][0])), "twice"),
        (edited(lambda t: t["samples"][0].update(opening="x")), "refers to nothing"),
        (edited(lambda t: t["samples"][0].update(request=asking("Eh?"))), "not asked the same"),
    ],
)
def test_bad_files(sim, keep, compare, edit, message):
    keep(sim(), "a.json", write_rows("c.jsonl", sums(2)), 2)
    Path("b.json").write_text(edit(Path("a.json").read_text()))
    outcome = compare("a.json", "b.json", None)
    assert (outcome.exit, message in outcome.err) == (2, True)


def test_a_file_that_was_saved_again_is_read_and_one_with_samples_taken_out_is_no_pass(
    sim, keep, compare
):
    table = keep(sim(), "a.json", write_rows("c.jsonl", sums(9)), 9, "--show-prompts").json
    Path("b.json").write_text(json.dumps(table, sort_keys=True), "utf-16")
    assert compare("a.json", "b.json", None, "--max-drop", 0.5).exit == 0
    del table["samples"][3]
    Path("b.json").write_text(json.dumps(table))
    for sides in (("a.json", "b.json"), ("b.json", "a.json")):
        assert compare(*sides, None, "--max-drop", 0.5).codes == {"samples-missing", "sides-alike"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fast fsat", "did you mean 'fast'"),
        ("fast fast --suites drfit", "did you mean 'drift'"),
        ("fast fast --expect other", "--expect can only be same"),
        ("fast fast --max-drop 5", "--max-drop: input should be less than 1"),
        ("fast fast --samples 0", "--samples"),
        ("fast preflight.toml --output preflight.toml", "would overwrite"),
    ],
)
def test_bad_usage_sends_nothing(sim, cli, words, message):
    write_config((serve := sim()).url)
    outcome = cli("compare", *words.split())
    assert (outcome.exit, message in outcome.err, serve.requests) == (2, True, [])


def test_a_file_does_not_choose_where_evidence_goes(sim, keep, compare):
    keep(serve := sim(), "a.json", write_rows("c.jsonl", sums(2)), 2)
    table = json.loads(Path("a.json").read_text())
    Path("a.json").write_text(json.dumps(table | {"tier": "../elsewhere"}))
    for sides in ((serve.url.removeprefix("http://"), "a.json"), ("a.json", "a.json")):
        assert compare(*sides, None).json["tier"] == "adhoc"


@pytest.mark.slow
def test_a_killed_eval_keeps_its_samples(sim, cli):
    serve, cases = sim(ttft_ms=20), write_rows("c.jsonl", sums(1000))
    words = ["eval", "--base-url", serve.url, "--suites", cases]
    with subprocess.Popen([*PREFLIGHT, *words], stderr=subprocess.DEVNULL) as process:
        while len(serve.requests) < 12 and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    [path] = Path("evidence/adhoc").glob("*/eval.json")
    kept = json.loads(path.read_text())
    assert (kept["finished_at"], kept["suites"][0]["answered"] > 0) == (None, True)
    assert "would ask" in cli(*words, "--resume", "--dry-run").out


def test_a_dry_run_sends_nothing(sim, cli):
    write_config((serve := sim()).url, 'suites = ["drift", "recall"]')
    assert "drift (64 samples), recall (300 samples)" in cli("eval", "--dry-run").out
    assert "recall (until it is settled)" in cli("compare", "fast", "fast", "--dry-run").out
    assert (serve.requests, Path("evidence").exists()) == ([], False)


@pytest.mark.slow
def test_the_functions(sim):
    async def main():
        tier = Tier(base_url=sim().url)
        before = await run_eval(tier, suites=["drift"], samples=6)
        return await run_compare(before, tier, expect="same")

    result = anyio.run(main)
    assert (result.passed, result.changed) == (True, False)
