"""What a watcher makes of replicas that break, restart, come and go."""

import asyncio
import itertools
import json
import re
import shlex
from pathlib import Path

import pytest
from starlette.responses import JSONResponse, Response

from tests.proxies import intercepting, rewriting, without_routes

from .harness import SMALL, SMOKE, until, write_tier

slow = pytest.mark.slow
# The simulator's answers stay right, and it is less sure of them.
OTHER_WEIGHTS = rewriting(
    r'"logprob": ?-[\d.e-]+', lambda m: f'"logprob":{float(m[0].split(":")[1]) - 0.4}'
)
LISTED = SMOKE + 'replicas_from = ["cat", "replicas.txt"]\n'


def answering(choose):
    """Have `choose(body)` give a response to some chat requests."""

    async def handle(scope, body):
        return choose(body) if "chat" in scope["path"] else None

    return intercepting(handle)


def list_replicas(*replicas):
    Path("listed.txt").write_text("\n".join(replica.url for replica in replicas))
    Path("listed.txt").replace("replicas.txt")


def test_garbage_is_named_once_replayed_and_cleared(replica, watch, webhook, cli):
    good, bad = replica(), replica()
    routes = watch(good, bad, keys=SMOKE)
    routes.reaches("pass")
    assert [routes.ready(), routes.ready(good), routes.ready(bad)] == [200, 200, 200]

    bad.settings.faults = ("nan-exclamations",)
    cause = routes.reaches("fail", "repetition")["repetition"]
    assert (cause["replicas"], cause["rate"]) == ([bad.url], 1)
    assert [routes.ready(), routes.ready(good), routes.ready(bad)] == [200, 200, 503]
    replay = shlex.split(cause["replay"])[1:]
    assert cli(*replay).exit == 1
    assert bad.url in routes.http.get("/").text

    bad.settings.faults = ()
    routes.reaches("pass")
    until(lambda: len(webhook.messages) > 1)
    assert (webhook.verdicts, webhook.messages[1]["recovered"]) == (["fail", "pass"], [bad.url])
    assert "Replay: `preflight replay " in webhook.messages[0]["text"]
    assert cli(*replay).exit == 0


@slow
@pytest.mark.parametrize(
    ("api", "fault", "code"),
    [
        ("chat", "tool-leak-stream-only", "tool-markup-leak"),
        ("chat", "schema-ignored", "schema-ignored"),
        ("chat", "cache-hit-garbage", "cache-corrupts"),
        ("chat", "eos-not-stopping", "no-stop"),
        ("chat,messages", "messages-tool-block-unclosed", "block-not-closed"),
        ("completions", "nan-exclamations", "wrong-answer"),
        ("embeddings", "embed-constant", "wrong-answer"),
        ("embeddings", "embed-cut-after-scaling,embed-not-unit", "model-swapped"),
    ],
)
def test_each_probe_finds_its_fault_with_no_restart(api, fault, code, replica, watch):
    serve, keys = replica(), SMALL.replace("1200", "4000")
    routes = watch(serve, keys=f'{keys}api = "{api}"', every=0.05)
    routes.reaches("pass")
    serve.settings.faults = tuple(fault.split(","))
    routes.reaches("fail", code)
    assert routes.ready() == 503


@slow
@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
@pytest.mark.parametrize("thinks", [False, True])
def test_word_salad_fails_after_few_probes_and_is_replayed(thinks, api, replica, watch, cli):
    serve = replica(thinks=thinks)
    routes = watch(serve, keys=f'{SMALL}api = "{api}"', every=0.5)
    routes.reaches("pass")
    serve.settings.faults = ("word-salad",)
    cause = routes.reaches("fail", "gibberish")["gibberish"]
    assert "in 4 of the last 4 probes: the reply holds word salad" in cause["finding"]["message"]
    assert routes.ready() == 503
    replay = [*shlex.split(cause["replay"])[1:], "--allow-busy"]
    assert ((outcome := cli(*replay)).exit, "gibberish" in outcome.out) == (1, True)
    serve.settings.faults = ()
    assert cli(*replay).exit == 0
    routes.reaches("pass")


@slow
def test_an_answer_that_the_low_cap_cuts_is_asked_for_in_full(replica, watch, monkeypatch):
    serve = replica()
    routes = watch(serve, keys=SMOKE, every=0.02)
    routes.reaches("pass")
    monkeypatch.setattr("preflight.watch.probes._LOW_CAP", 1)
    routes.sends_more_probes(30)
    assert routes.metric("failed_probes_total") == 0


@slow
def test_a_kill_a_wrong_parser_and_other_weights_are_each_named(replica, watch, webhook, cli):
    serve = replica()
    routes = watch(serve)
    routes.reaches("pass")
    for code, act in {
        "unreachable": serve.kill,
        "tool-markup-leak": lambda: serve.restart("tool-markup-leak"),
        "model-swapped": lambda: serve.restart(through=OTHER_WEIGHTS),
    }.items():
        act()
        assert routes.reaches("fail", code)
        until(lambda code=code: code in json.dumps(webhook.messages[-1:]))
    assert "--wait" not in webhook.messages[0]["text"]
    replay = [*shlex.split(webhook.messages[-1]["causes"][0]["replay"])[1:], "--allow-busy"]
    assert ((outcome := cli(*replay)).exit, "its drift from" in outcome.out) == (1, True)
    serve.restart()
    routes.reaches("pass")
    assert cli(*replay).exit == 0
    until(lambda: webhook.verdicts[-1] == "pass")
    assert set(webhook.verdicts[:-1]) == {"fail"}


@slow
def test_a_restart_runs_the_gate_and_finds_what_no_probe_would(replica, watch):
    serve = replica()
    routes = watch(serve, keys=SMALL.replace("1200", "16000"))
    routes.reaches("pass")
    serve.restart("ctx-silent-truncation")
    routes.reaches("fail", "context-truncated")
    assert routes.ready() == 503
    serve.restart()
    routes.reaches("pass")


@slow
def test_a_hang_fails_and_recovers(replica, watch, monkeypatch):
    serve = replica()
    routes = watch(serve, keys=SMOKE)
    routes.reaches("pass")
    with monkeypatch.context() as impatient:
        for name, seconds in {"LEAST_SILENCE_S": 0.4, "PROBE_S": 0.2, "POLL_S": 0.1}.items():
            impatient.setattr(f"preflight.send.watchdog.{name}", seconds)
        monkeypatch.setattr("preflight.watch.connection.SILENT_WHILE_DOWN_S", 0.5)
        serve.settings.faults = ("hangs",)
        routes.reaches("fail", "serve-died")
    serve.settings.faults = ()
    routes.reaches("pass")


@slow
def test_a_fault_that_comes_and_goes_has_its_rate_and_one_message(replica, watch, webhook):
    turns = itertools.repeat(False)
    serve = replica(through=answering(lambda _: Response(status_code=500) if next(turns) else None))
    routes = watch(serve, keys=SMOKE, every=0.02)
    routes.reaches("pass")
    turns = itertools.cycle([True, False, False, False])
    cause = routes.reaches("fail", "http-error")["http-error"]
    assert 0 < cause["rate"] < 1
    assert re.match(r"in \d+ of the last \d+ probes: HTTP 500", cause["finding"]["message"])
    until(lambda: webhook.messages)
    routes.sends_more_probes(40)
    assert webhook.verdicts == ["fail"]


@slow
@pytest.mark.parametrize(
    "model", [{}, {"always_thinks": True, "thought_tokens": 20}], ids=["plain", "thinking"]
)
def test_slips_raise_no_alarm_and_hide_no_garbage(model, replica, watch, webhook):
    turns = itertools.repeat(False)

    def slip(body):
        if "order" in json.dumps(body) and next(turns):
            body["messages"] = json.loads(re.sub(r"\d{6}", "7", json.dumps(body["messages"])))

    serve = replica(through=answering(slip), **model)
    routes = watch(serve, every=0.01)
    routes.reaches("pass")
    turns = itertools.cycle([True, True, *[False] * 19])
    until(lambda: routes.metric("failed_probes_total") >= 4, pause=0.1)
    assert (routes.verdict()["verdict"], webhook.messages) == ("pass", [])
    serve.settings.faults = ("nan-exclamations",)
    routes.reaches("fail", "repetition")


@slow
def test_one_slip_in_the_gate_is_not_a_failure(replica, watch, webhook):
    slips = [1]

    def slip(body):
        is_smoke = body["stream"] and "The order number is" in json.dumps(body["messages"])
        if is_smoke and slips and slips.pop():
            body["messages"] = json.loads(re.sub(r"\d{6}", "7", json.dumps(body["messages"])))

    routes = watch(replica(through=answering(slip)), keys=SMOKE)
    routes.reaches("pass")
    assert (routes.log.count("is run again to confirm it"), webhook.messages) == (1, [])


@slow
def test_a_busy_replica_has_no_verdict_and_stays_ready(replica, watch, monkeypatch):
    state, seen = "free", set()

    async def queue(scope, _):
        if "chat" in scope["path"]:
            seen.add(state)
        while state == "queues" and "chat" in scope["path"]:
            await asyncio.sleep(0.01)
        return Response(status_code=429) if state == "refuses" and "chat" in scope["path"] else None

    routes = watch(replica(through=intercepting(queue)), keys=SMOKE)
    for busy, code in {"queues": "queue-timeout", "refuses": "rate-limited"}.items():
        state = "free"
        routes.reaches("pass")
        with monkeypatch.context() as impatient:
            state = busy
            until(lambda busy=busy: busy in seen)
            impatient.setattr("preflight.watch.context.FRESH_FOR_S", 0)
            routes.reaches("inconclusive", code)
            assert routes.ready() == 200


@slow
def test_readiness_keeps_replicas_that_all_share_a_fault(replica, watch):
    replicas = [replica(), replica()]
    routes = watch(*replicas, keys=SMOKE)
    routes.reaches("pass")
    for serve in replicas:
        serve.settings.faults = ("nan-exclamations",)
    until(lambda: len(routes.reaches("fail", "repetition")["repetition"]["replicas"]) == 2)
    assert [routes.ready(), *map(routes.ready, replicas)] == [200, 200, 200]
    replicas[0].kill()
    routes.reaches("fail", "unreachable")
    assert [routes.ready(), *map(routes.ready, replicas)] == [200, 503, 200]
    replicas[0].restart()
    until(lambda: [*map(routes.ready, replicas)] == [200, 503])
    for serve in replicas:
        serve.kill()
    until(lambda: len(routes.reaches("fail", "unreachable")["unreachable"]["replicas"]) == 2)
    assert [routes.ready(), *map(routes.ready, replicas)] == [503, 200, 200]


@slow
def test_replicas_join_and_leave_and_a_failed_lookup_is_no_pass(replica, watch, webhook):
    first, second = replica(), replica("nan-exclamations")
    list_replicas(first)
    routes = watch(first, keys=LISTED)
    routes.reaches("pass")
    assert routes.ready(second) == 503
    list_replicas(first, second)
    until(lambda: webhook.messages)
    list_replicas(first)
    until(lambda: len(webhook.messages) == 2)
    routes.reaches("pass")
    last = webhook.messages[1]
    assert ([cause["code"] for cause in last["causes"]], last["recovered"]) == (
        ["replica-lost"],
        [],
    )
    list_replicas()
    routes.reaches("inconclusive", "replicas-not-found")
    assert routes.ready(first) == 200


@slow
def test_a_tier_whose_replicas_all_vanished_fails(replica, watch, monkeypatch):
    from preflight.replicas.sources import FoundReplica, NotFoundError

    async def in_dns(_):
        if not alive:
            raise NotFoundError("the name has no address")
        return [FoundReplica(serve.url) for serve in alive]

    monkeypatch.setattr("preflight.replicas.sources._from_dns", in_dns)
    alive = [replica()]
    routes = watch(*alive, keys=SMOKE + 'replicas_from = "dns"')
    routes.reaches("pass")
    alive.pop().kill()
    until(lambda: routes.log.count("it left the tier"))
    assert [*routes.reaches("fail")] == ["replicas-not-found"]
    assert (routes.ready(), routes.hooks("new")) == (503, (409, 409))


@slow
def test_a_round_that_crashes_is_no_pass_and_no_health(replica, watch, monkeypatch):
    routes = watch(replica(), keys=SMOKE)
    routes.reaches("pass")
    assert routes.http.get("/healthz").status_code == 200
    with monkeypatch.context() as broken:
        broken.setattr("preflight.watch.replica.probes_over", None)
        assert "watch-broken" in routes.reaches("inconclusive")
        assert (routes.http.get("/healthz").status_code, routes.ready()) == (503, 503)
    routes.reaches("pass")


@slow
def test_a_state_goes_stale_when_probing_stops(replica, watch, monkeypatch):
    routes = watch(replica(), keys=SMOKE)
    routes.reaches("pass")
    monkeypatch.setattr("preflight.watch.context.FRESH_FOR_S", 0)
    monkeypatch.setattr("preflight.watch.context.Timer.sleep", lambda *_: asyncio.Event().wait())
    assert "watch-stale" in routes.reaches("inconclusive", "watch-stale")
    until(lambda: (routes.http.get("/healthz").status_code, routes.ready()) == (503, 503))


@slow
def test_a_declared_model_is_accepted_and_the_stored_reference_is_used(
    replica, watch, stack, cli, sim
):
    write_tier([serve := sim()], SMOKE + 'suites = ["drift"]\nsamples = 12')
    assert (cli("run").exit, cli("baseline").exit) == (0, 0)
    other = replica(through=OTHER_WEIGHTS)
    routes = watch(serve, other, keys=SMOKE)
    cause = routes.reaches("fail", "model-swapped")["model-swapped"]
    assert cause["replicas"] == [other.url]
    assert "the tier's reference of" in cause["finding"]["message"]
    until(lambda: routes.ready(serve) == 200)
    # A change of the baseline is a declaration, after which the other model is accepted.
    Path("evidence/fast").rename("evidence/old")
    routes.reaches("pass")


@slow
def test_a_serve_without_logprobs_or_a_boot_id_is_watched_with_a_warning(replica, watch):
    serve = replica("logprobs-dropped", through=without_routes("/metrics"))
    routes = watch(serve, keys=SMOKE)
    routes.reaches("pass")
    assert "a change of weights would not show" in routes.http.get("/").text
    serve.kill()
    routes.reaches("fail", "unreachable")
    serve.restart("logprobs-dropped", through=without_routes("/metrics"))
    routes.reaches("pass")
    assert routes.log.count("it passed the gate") == 2


@slow
def test_a_brief_outage_runs_the_gate_if_there_is_no_boot_id(replica, watch):
    outages = []
    loading = answering(lambda _: outages.pop() if outages else None)
    routes = watch(
        replica(through=lambda app: without_routes("/metrics")(loading(app))), keys=SMOKE
    )
    routes.reaches("pass")
    outages.append(Response("Loading model", 503))
    until(lambda: routes.log.count("it passed the gate") == 2)
    assert not routes.log.count("FAIL")


@slow
def test_a_replica_that_restarts_without_logprobs_has_no_verdict_and_is_ready(replica, watch):
    routes = watch(serve := replica(), keys=SMOKE)
    routes.reaches("pass")
    serve.restart("logprobs-dropped")
    routes.reaches("inconclusive", "drift-unknown")
    until(lambda: routes.ready() == 200)


@slow
def test_a_restart_counts_even_if_the_serve_then_turns_requests_away(replica, watch):
    routes = watch(serve := replica(), keys=SMOKE)
    routes.reaches("pass")
    serve.restart(through=answering(lambda _: Response(status_code=429)))
    routes.reaches("inconclusive", "rate-limited")
    assert (routes.log.count("it has restarted"), routes.ready()) == (1, 503)


@slow
def test_a_promotion_does_not_excuse_the_next_swap(replica, watch, monkeypatch):
    routes = watch(serve := replica(), keys=SMOKE)
    routes.reaches("pass")
    promoted = (["a-promotion"], None)
    monkeypatch.setattr("preflight.watch.identity.References._read", lambda *_: promoted)
    Path("evidence/fast").mkdir()
    until(lambda: '"awaits_change":false' in Path("evidence/_watch/fast/state.json").read_text())
    routes.sends_more_probes(2)
    serve.restart(through=OTHER_WEIGHTS)
    routes.reaches("fail", "model-swapped")


@slow
def test_a_replica_that_stops_before_the_lookup_drops_it_is_no_failure(
    replica, watch, webhook, monkeypatch
):
    first, second = replica(), replica()
    list_replicas(first, second)
    routes = watch(first, keys=LISTED)
    routes.reaches("pass")
    with monkeypatch.context() as patient:
        patient.setattr("preflight.watch.replica._LISTED_AFTER_LEAVING", 1e6)
        second.kill()
        routes.reaches("inconclusive", "unreachable")
        assert routes.ready(second) == 503
        list_replicas(first)
        routes.reaches("pass")
    first.kill()
    until(lambda: webhook.messages)
    [cause] = webhook.messages[0]["causes"]
    assert (cause["code"], cause["replicas"]) == ("unreachable", [first.url])


@slow
def test_garbage_is_not_blamed_on_the_probe_that_met_it_first(replica, watch, webhook):
    is_broken = False

    def break_at_a_schema(body):
        if is_broken and "response_format" in body:
            serve.settings.faults = ("echoes-the-key",)

    routes = watch(serve := replica(through=answering(break_at_a_schema)))
    routes.reaches("pass")
    is_broken = True
    until(lambda: webhook.messages)
    assert [cause["code"] for cause in webhook.messages[0]["causes"]] == ["wrong-answer"]


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (503, "The request queue is full.", "rate-limited"),
        (200, "The request queue is full.", "rate-limited"),
        (503, "server busy, please try again.", "rate-limited"),
        (503, "The engine is dead.", "http-error"),
    ],
)
def test_a_full_queue_is_busy_and_not_broken(status, message, code, replica, cli):
    full = JSONResponse({"error": {"message": message}}, status)
    serve = replica(through=answering(lambda _: full))
    outcome = cli("--base-url", serve.url, "--checks", "smoke")
    assert (outcome.exit, code in outcome.out) == (3 if code == "rate-limited" else 1, True)


@slow
def test_evidence_is_bounded(replica, watch, monkeypatch):
    monkeypatch.setattr("preflight.watch.archive.KEPT_RUNS", 2)
    routes = watch(replica(), keys=SMOKE)
    for revision in "abcd":
        routes.reaches("pass", revision=revision)
    until(lambda: len([*Path("evidence/_watch/fast").glob("*/preflight.json")]) == 2)
    assert not Path("evidence/fast").exists()
