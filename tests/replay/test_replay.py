"""Fixed, still failing or can't tell; and never fixed for a serve that was not really tested."""

import itertools
import json
import shlex
import shutil
from pathlib import Path

import anyio
import pytest
from starlette.responses import JSONResponse

import preflight
from tests.conftest import write_config
from tests.proxies import Cache, intercepting, with_headers

from .conftest import SMALL

KEY = "sk-live-0123456789abcdef0123456789"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("checks", "fault", "code", "needs_check"),
    [
        ("tools", "tool-leak-stream-only", "tool-markup-leak", False),
        ("tools", "no-tool-parser", "tool-parser-missing", False),
        ("json", "schema-ignored", "schema-ignored", False),
        ("streaming-tools", "tool-call-vanishes", "tool-call-lost", True),
        # Only a cold prompt shows it, and the run's own is in the cache.
        ("limits", "usage-wrong", "usage-wrong", True),
    ],
)
def test_a_failure_stays_until_it_is_mended(checks, fault, code, needs_check, failed, replay):
    site = failed(checks, fault)
    before = replay(site.run)
    assert (before.exit, before.outcomes) == (1, {"still-failing"})
    assert before.failures[0]["finding"]["code"] == code
    site.mend()
    after = replay(site.run / "preflight.json")
    assert (after.exit, after.outcomes) == (0, {"fixed"})
    assert bool(after.failures[0]["check_runs"]) == needs_check
    # A replay is no evidence of the tier.
    assert json.loads(Path("evidence/fast/preflight.json").read_text())["run_id"] == site.run.name


def test_only_the_failed_samples_are_sent_and_as_they_were(failed, replay):
    site = failed("smoke,json,tools", "tool-leak-stream-only")
    samples = replay("evidence/fast/preflight.json").failures[0]["samples"]
    assert [each["outcome"] for each in samples] == ["still-failing"] * 6
    stored = [next(site.run.glob(f"requests/{e['request']:03}-*.json")) for e in samples]
    # The first two are the greeting, and the proof of life.
    sent = {json.dumps(body) for body in site.serve.requests[2:]}
    assert sent == {json.dumps(json.loads(path.read_text())) for path in stored}


def test_another_serve_may_have_another_name_for_its_model(failed, replay, sim):
    outcome = replay(failed("json", "schema-ignored").run, "--base-url", sim(model="other").url)
    assert (outcome.exit, outcome.json["model"]) == (0, "other")


async def refusing_tools(scope, body):
    return JSONResponse({"error": "not today"}, 400) if "tools" in body else None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "options", "code"),
    [
        ((), {"through": intercepting(refusing_tools)}, "replay-undecided"),
        (("resets",), {}, "connection-lost"),
        ((), {"through": Cache({})}, "replay-undecided"),
        ((), {"api_key": KEY}, "auth-rejected"),
        ((), {"through": with_headers({"x-cache": "HIT"}, "note")}, "cache-answered"),
    ],
)
def test_a_serve_that_gives_no_answer_is_not_fixed(faults, options, code, failed, replay, sim):
    outcome = replay(
        failed("tools", "tool-markup-leak").run, "--base-url", sim(*faults, **options).url
    )
    assert (outcome.exit, outcome.outcomes, outcome.codes) == (3, {"cannot-tell"}, {code})


def test_a_sample_that_now_fails_in_another_way_is_still_failing(failed, replay):
    site = failed("tools", "no-tool-parser")
    site.mend("tool-markup-leak")
    outcome = replay(site.run)
    assert outcome.exit == 1
    assert outcome.failures[0]["detail"].startswith("in another way: tool-markup-leak")


@pytest.mark.slow
def test_a_refusal_is_the_fix_where_the_check_wants_one(failed, replay):
    site = failed("overflow", "error-inside-200", context=2048)
    site.mend()
    assert replay(site.run).outcomes == {"fixed"}


def test_a_config_that_asks_less_does_not_fix_it(failed, replay):
    site = failed("needle", "ctx-silent-truncation", tier='needle_ctx = "6k"')
    write_config(site.serve.url, 'needle_ctx = "1k"\nwaive = { context-truncated = "never mind" }')
    assert replay(site.run).outcomes == {"still-failing"}


def test_without_its_config_a_run_still_demands_its_window_and_its_headers(failed, replay):
    small = failed("needle", "ctx-split-across-slots", tier="")
    routed = failed("json", "schema-ignored", tier='headers = { x-backend = "b" }')
    Path("preflight.toml").unlink()
    routed.mend()
    assert replay(small.run).outcomes == {"still-failing"}
    assert replay(routed.run).outcomes == {"cannot-tell"}


def test_a_latency_limit_is_the_runs(failed, replay):
    load = "latency = { requests = 30, output_tokens = 2, prompt_tokens = 64, ttft_p50_ms = %s }"
    site = failed("latency", tier=load % 1, ttft_ms=5)
    write_config(site.serve.url, load % 60_000)
    assert replay(site.run).outcomes != {"fixed"}


def spoiling(every, first=0):
    counter = itertools.count(first)

    async def spoil(scope, body):
        if "response_format" in body and next(counter) % every == 0:
            del body["response_format"]

    return intercepting(spoil)


def test_one_that_comes_and_goes_is_repeated_and_has_a_rate(failed, replay):
    [failure] = replay(failed("json", through=spoiling(10)).run).failures
    assert (failure["outcome"], failure["under_load"]) == ("still-failing", None)
    assert failure["tries"] >= 20
    assert 0.05 <= failure["failed"] / failure["tries"] <= 0.15


def test_a_cache_that_kept_a_right_answer_does_not_hide_the_fault(failed, replay, sim):
    def silently_cached(app):
        inner, kept = spoiling(3, first=1)(app), {}

        async def answer(scope, body):
            async def from_cache(scope, receive, send):
                if (key := json.dumps([scope["path"], body])) not in kept:
                    messages = []
                    await inner(scope, receive, lambda each: keep(messages, each))
                    kept[key] = messages
                for message in kept[key]:
                    await send(message)

            return from_cache

        async def keep(messages, message):
            messages.append(message)

        return intercepting(answer)(app)

    # One sample fails, and on the other serve its first try is right.
    site = failed("json", through=spoiling(1000))
    outcome = replay(site.run, "--base-url", sim(through=silently_cached).url)
    assert outcome.outcomes == {"still-failing"}
    assert outcome.failures[0]["under_load"] is None


@pytest.mark.slow
def test_one_that_needs_load_is_replayed_under_it(failed, replay):
    state = {"running": 0, "is_broken": True}

    def crowded(app):
        async def proxy(scope, receive, send):
            state["running"] += 1
            await anyio.sleep(0.2 if state["running"] > 1 else 0.02 * (scope["method"] == "POST"))
            crowd = state["is_broken"] and state["running"] > 1
            state["running"] -= 1
            await (JSONResponse({"error": "crowded"}, 500) if crowd else app)(scope, receive, send)

        return proxy

    site = failed("tools", through=crowded)
    failure = replay(site.run).failures[0]
    assert (failure["outcome"], failure["under_load"] > 1) == ("still-failing", True)
    assert "under load" in failure["detail"]
    state["is_broken"] = False
    failure = replay(site.run).failures[0]
    assert (failure["outcome"], failure["under_load"] > 1) == ("fixed", True)


def test_a_replica_answers_for_its_own_failure(sim, gate, replay):
    good, bad = sim(), sim("schema-ignored")
    assert gate(good, "json", tier=f'replicas = ["{bad.url}"]').exit == 1
    good.requests.clear()
    for flags in ([], ["--base-url", good.url], ["--tier", "fast"]):
        [failure] = replay("evidence/fast", *flags).failures
        assert (failure["outcome"], failure["replica"]) == ("still-failing", bad.url)
    assert good.requests == []
    bad.settings.faults = ()
    assert replay("evidence/fast").exit == 0


def as_released(run):
    stored = json.loads((run / "preflight.json").read_text())
    del stored["samples"]
    for each in stored["observations"]:
        del each["sample"], each["api"]
    (run / "preflight.json").write_text(json.dumps(stored))


@pytest.mark.slow
@pytest.mark.parametrize("age", [as_released, lambda run: shutil.rmtree(run / "requests")])
def test_a_run_without_samples_or_requests_is_settled_by_its_check(age, failed, replay):
    site = failed("json", "schema-ignored")
    age(site.run)
    assert replay(site.run).exit == 1
    site.mend()
    outcome = replay(site.run)
    assert (outcome.exit, outcome.failures[0]["check_runs"] > 1) == (0, True)


def test_a_case_that_was_made_easier_is_not_fixed(failed, replay):
    def write(wanted):
        asked = [{"role": "user", "content": "Say hello."}]
        case = {"name": "a", "messages": asked, "expect": {"contains": wanted}, "repeats": 2}
        Path("cases.jsonl").write_text(json.dumps(case | {"pass_rate": 0.5}))

    write("Goodbye")
    site = failed("cases", tier='cases = "cases.jsonl"')
    assert replay(site.run).failures[0]["check_runs"] == 1
    write("Hello")
    assert replay(site.run).outcomes == {"still-failing"}


@pytest.mark.slow
def test_a_key_goes_to_no_url_that_only_the_run_names(failed, replay, sim, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    tier = f'api_key_env = "KEY"\nextra_body = {{ api_token = "{KEY[::-1]}" }}\n{SMALL}'
    site = failed("json", "schema-ignored", tier=tier, api_key=KEY)
    assert replay(site.run).exit == 1
    assert site.serve.requests[-1]["api_token"] == KEY[::-1]

    heard = []

    async def hear(scope, body):
        heard.append(f"{scope['headers']}{body}")

    other = sim(through=intercepting(hear))
    file = site.run / "preflight.json"
    file.write_text(file.read_text().replace(site.serve.url, other.url))
    outcome = replay(site.run)
    assert any("authorization" not in each and "messages" in each for each in heard)
    assert not [each for each in heard if KEY in each or KEY[::-1] in each]
    assert (outcome.exit, "only the run names" in outcome.err) == (3, True)


@pytest.mark.slow
def test_every_report_of_a_failure_has_a_replay_line_that_works(sim, cli):
    write_config(sim("schema-ignored").url, 'nightly_checks = ["json"]')
    Path("preflight.toml").rename("my site.toml")
    for command in (["--tier", "fast", "--checks", "json"], ["nightly"]):
        files = ["--html", "r.html", "--markdown", "r.md", "--junit", "r.xml"]
        out = cli(*command, "--config", "my site.toml", *files).out
        line = out.split("Replay: ")[1].split("\n")[0]
        assert all(line.split(" --")[0] in Path(name).read_text() for name in files[1::2])
        again = cli(*shlex.split(line)[1:], *files)
        assert (again.exit, "still failing" in again.out) == (1, True)
        assert "still failing" in Path("r.html").read_text()


def test_a_pass_has_nothing_to_replay_and_a_killed_run_is_no_pass(sim, cli, replay):
    run = anyio.run(lambda: preflight.run_gate(base_url=sim().url, checks="smoke"))
    assert anyio.run(preflight.run_replay, run).passed
    assert "Replay:" not in cli("report").out
    run.finished_at, run.results = None, []
    Path("killed.json").write_text(run.model_dump_json())
    outcome = replay("killed.json")
    assert (outcome.exit, outcome.codes) == (3, {"replay-undecided"})


def test_bad_input_and_a_dry_run_send_nothing(failed, cli):
    site = failed("json", "schema-ignored")
    assert "would try schema-ignored" in cli("replay", site.run, "--dry-run").out
    cli("verify", "--output", "verify.json")
    site.serve.requests.clear()
    for words, told in [
        (["nowhere"], "No such file"),
        (["verify.json"], "of the kind 'verify'"),
        ([site.run, "--bug-report", site.run / "preflight.json"], "--bug-report would overwrite"),
    ]:
        outcome = cli("replay", *words)
        assert (outcome.exit, told in outcome.err) == (2, True), outcome.err
    assert site.serve.requests == []
