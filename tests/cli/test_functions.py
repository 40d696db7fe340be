"""Each public function, as a script would call it."""

import json
import os
from functools import partial
from pathlib import Path

import anyio
import pytest

import preflight
from preflight import Observer, Tier, UsageError
from tests.conftest import write_config
from tests.promote.conftest import CANDIDATE, LIVE, make_site, site  # noqa: F401
from tests.proxies import rewriting

SMOKE = 'checks = ["smoke"]\nnightly_checks = ["smoke"]'
LOAD = {"requests": 8, "prompt_tokens": 64, "output_tokens": 2}


def call(function, *args, **settings):
    return anyio.run(partial(function, *args, **settings))


def codes(result):
    return [each.code for each in result.findings]


def stored(name):
    return json.loads(Path("evidence", name).read_text())


class Listener(Observer):
    def __init__(self, answer=None):
        self.answer, self.heard, self.result = answer, [], None

    def began(self, result, evidence_dir):
        self.result = result

    def planned(self, lines):
        self.heard += lines

    def tell(self, message):
        self.heard.append(message)

    warn = proposed = tell

    def step_ended(self, step):
        self.heard.append(step.name)

    async def confirm(self, question):
        return self.answer


def test_a_gate_takes_a_tier_of_the_callers_own_and_prints_nothing(sim, capsys):
    run = call(preflight.run_gate, Tier(base_url=sim().url), checks=["smoke"])
    assert (run.verdict, run.checks) == ("pass", ["smoke"])
    assert stored("adhoc/preflight.json")["run_id"] == run.run_id
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("key", "complaint"),
    [("api_key_env", "not the key itself"), ("api_key", "unknown key 'api_key'")],
)
def test_a_tier_does_not_repeat_a_key_that_it_refuses(key, complaint):
    with pytest.raises(ValueError, match=complaint) as refusal:
        Tier(base_url="127.0.0.1:1", **{key: "sk-4f9a/7c1e"})
    assert "4f9a" not in f"{refusal.value} {refusal.value!r}"


def test_a_run_can_be_pinned_as_it_was_returned(sim):
    write_config(sim().url, SMOKE)
    first, _ = (call(preflight.run_gate, "fast") for _ in range(2))
    assert preflight.run_baseline("fast", first).baseline_run_id == first.run_id


def test_such_a_tier_is_whole_and_its_cases_are_checked():
    write_config("127.0.0.1:1", top="[defaults]\ntool_batch = 3")
    Path("c.jsonl").write_text(
        '{"messages": [{"role": "user", "content": "a"}], "expect": {"contains": "b"}}'
    )
    tier = Tier(base_url="127.0.0.1:1/llm/chat/completions", checks="smoke", cases="c.jsonl")
    run = call(preflight.run_gate, tier, needle_ctx="8k", dry_run=True)
    assert (run.base_url, run.checks) == ("http://127.0.0.1:1/llm", ["smoke", "cases"])
    assert (run.tier_settings["tool_batch"], run.tier_settings["needle_ctx"]) == (20, 8192)


def test_gates_take_turns_and_the_worst_decides(sim):
    write_config(sim().url, SMOKE)
    broken = Tier(name="broken", base_url=sim("special-token-leak").url, checks="smoke")
    summary = call(preflight.run_gates, "fast", broken)
    assert [summary.verdict, *(run.verdict for run in summary.tiers)] == ["fail", "pass", "fail"]
    assert [run.tier for run in call(preflight.run_gates).tiers] == ["fast"]


def test_two_tiers_of_one_name_are_refused():
    with pytest.raises(UsageError, match="two tiers are named 'adhoc'"):
        call(preflight.run_gates, Tier(base_url="127.0.0.1:1"), Tier(base_url="127.0.0.1:2"))


@pytest.mark.parametrize(
    ("function", "settings", "complaint"),
    [
        ("run_gate", {"neddle_ctx": 1}, "unknown setting 'neddle_ctx'; did you mean 'needle_ctx'"),
        ("run_gate", {"timeout": "soon"}, "`timeout`: 'soon' is not a duration"),
        ("run_verify", {"max_age": float("nan")}, "`max_age`: nan is not a duration"),
        ("run_bench", {"rate": 1, "concurrency": 1}, "give `concurrency` or `rate`"),
        ("run_capacity", {"depths": [8], "concurrency": [1]}, "`depths`: a session needs"),
        ("run_capacity", {"depths": [], "concurrency": [1]}, "a grid needs `depths`"),
        ("run_pool", {"pool_tokens": 0}, "`pool_tokens`: it must be at least 1"),
        ("run_pool", {"pool_tokens": 9, "slot": 1}, "unknown setting 'slot'"),
        ("run_ledger", {"used_mib": {"x": 1}}, "`used_mib`: there is no GPU 'x'"),
    ],
)
def test_an_error_names_the_setting(function, settings, complaint):
    write_config("127.0.0.1:1")
    with pytest.raises(UsageError, match=complaint):
        call(getattr(preflight, function), **settings)
    assert not Path("evidence").exists()


@pytest.mark.parametrize("function", ["run_gate", "run_bench", "run_pool"])
def test_a_refusal_after_the_start_leaves_no_folder(function, sim):
    write_config(sim(through=rewriting(r'"data":\[', '"data":[{"id":"other"},')).url)
    with pytest.raises(UsageError, match="the serve has 2 models"):
        call(getattr(preflight, function))
    assert os.listdir("evidence/fast") == []


@pytest.mark.parametrize(
    "function", ["run_gate", "run_gates", "run_verify", "run_bench", "run_pool", "run_nightly"]
)
def test_a_dry_run_tells_its_plan_and_is_no_pass(function):
    write_config("127.0.0.1:1")
    result = call(getattr(preflight, function), dry_run=True, observer=(listener := Listener()))
    assert (result.passed, result.finished_at, os.listdir()) == (False, None, ["preflight.toml"])
    assert "would" in listener.heard[0]


@pytest.mark.parametrize("function", ["run_gate", "run_gates", "run_bench", "run_nightly"])
def test_a_cancelled_call_leaves_its_result_whole_with_the_observer(function, sim):
    write_config((serve := sim(ttft_ms=2000)).url, SMOKE)
    listener = Listener()

    async def script():
        async with anyio.create_task_group() as group:
            group.start_soon(partial(getattr(preflight, function), observer=listener))
            while not serve.requests:
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()

    anyio.run(script)
    assert (listener.result.verdict, bool(listener.result.finished_at)) == ("inconclusive", True)
    assert '"code":"interrupted"' in listener.result.model_dump_json()


def test_verify_judges_the_stored_run(sim):
    write_config(sim().url, SMOKE)
    assert codes(call(preflight.run_verify, "fast")) == ["evidence-missing"]
    run = call(preflight.run_gate, "fast")
    verified = call(preflight.run_verify, "fast", max_age="5m", allow_simulated=True)
    assert (verified.passed, verified.evidence_run_id) == (True, run.run_id)


@pytest.mark.slow
def test_a_promotion_needs_a_yes_and_rolls_back(site):  # noqa: F811
    promote = partial(preflight.run_promote, "fast", candidate=CANDIDATE, allow_simulated=True)
    assert codes(call(promote)) == ["confirmation-needed"]
    assert codes(call(promote, observer=Listener(False))) == ["confirmation-refused"]
    assert site.is_as_before()
    assert call(promote, observer=(listener := Listener(True))).outcome == "promoted"
    assert LIVE.read_text() == CANDIDATE.read_text()
    assert {"lock", "route", listener.result.diff} <= set(listener.heard)
    assert call(preflight.run_rollback, "fast", yes=True).outcome == "rolled-back"
    assert site.is_as_before()


def test_the_ledger_takes_reported_figures(sim):
    write_config(sim().url, 'gpu = "main"\nvram_mib = 1000', "[gpus.main]\ncapacity_mib = 8000")
    assert call(preflight.run_ledger, used_mib={"main": 1000}).passed
    assert codes(call(preflight.run_ledger, "fast", used_mib={"main": 7000})) == ["gpu-over-budget"]
    assert stored("fast/ledger.json")["verdict"] == "fail"


def test_a_bench_and_a_canary_of_its_records(sim):
    bench = call(preflight.run_bench, base_url=sim().url, records="r.jsonl", **LOAD)
    assert (bench.requests, bench.errors) == (8, 0)
    listener = Listener()
    canary = call(preflight.run_canary, Path("r.jsonl"), "r.jsonl", seed=1, observer=listener)
    assert (canary.source, canary.canary.requests) == ("records", 8)
    assert stored("adhoc/canary.json")["run_id"] == canary.run_id
    assert listener.heard == ["`seed` has no effect: no serve is asked"]


def test_a_live_canary_takes_tiers_and_urls(sim):
    canary = call(preflight.run_canary, sim().url, Tier(name="new", base_url=sim().url), **LOAD)
    assert (canary.source, canary.tier, canary.canary.requests) == ("live", "new", 8)


def test_a_pool_on_paper_and_a_grid(sim):
    pool = call(preflight.run_pool, pool_tokens="64k", slots=2, context="32k", depths=[16384])
    assert (pool.passed, pool.projections[0].sessions, os.listdir()) == (True, 4, [])
    grid = call(preflight.run_capacity, base_url=sim().url, depths=["2k"], concurrency=[1])
    assert [(corner.depth, corner.sessions) for corner in grid.envelope] == [(2048, 1)]


def test_nights_a_baseline_and_reports(sim):
    write_config(sim().url, SMOKE)
    first, second = (call(preflight.run_nightly).tiers[0] for _ in range(2))
    assert second.baseline_run_id == first.run_id
    assert preflight.run_baseline("fast", second.run_id).passed
    summary = call(preflight.run_nightly, "fast")
    assert summary.tiers[0].baseline_run_id == second.run_id
    assert preflight.run_report(summary, markdown="one.md").verdict == "pass"
    preflight.run_report(tier=["fast"], markdown="all.md")
    assert Path("one.md").read_text() == Path("all.md").read_text()


def test_init_on_a_simulated_serve():
    with preflight.simulate("schema-ignored", context=8192) as url:
        new = call(preflight.run_init, url, tier="mine")
        run = call(preflight.run_gate, "mine", checks="json")
    assert new.text == Path("preflight.toml").read_text()
    assert [cause.finding.code for cause in run.causes] == ["schema-ignored"]
    assert codes(call(preflight.run_init, url, config="other.toml")) == ["unreachable"]
    assert not Path("other.toml").exists()


@pytest.mark.slow
def test_the_demo():
    assert [run.verdict for run in call(preflight.run_demo, evidence_dir="d")] == ["pass", "fail"]


def test_the_lists_hold_a_plugins_codes_too():
    Path("p.py").write_text('from preflight import Code\nRUDE = Code("rude", "Rude.", "Be kind.")')
    write_config("127.0.0.1:1", top='plugins = ["p.py"]')
    assert preflight.explain_code("RUDE").fix == "Be kind."
    assert {"rude", "timeout"} <= {code.name for code in preflight.list_codes()}
    Path("preflight.toml").unlink()
    with pytest.raises(UsageError, match="no finding code is named 'rude'"):
        preflight.explain_code("rude")
    first = preflight.list_checks().checks[0]
    assert (first.name, first.default) == ("smoke", True)
    assert not preflight.list_faults()["schema-ignored"].harmless
