"""Whole soaks of the simulator. benchmarks/soak.py has the series at full length."""

import random
import zlib
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import pytest

from preflight.sim import model
from preflight.sim.app import make_app
from preflight.sim.engine import SimEngine
from preflight.sim.exchange import RefusalError
from preflight.sim.faults import FAULTS, churn
from preflight.sim.faults.context import garble
from preflight.sim.sampling import invent
from preflight.sim.settings import SimSettings
from tests.conftest import THINKER

from .causes import CAUSES
from .conftest import misremember, rows_of

POOL = {"pool_tokens": 6000}
slow = pytest.mark.slow


def failing(outcome):
    return {fault["code"]: " ".join(fault["conditions"]) for fault in outcome.json["faults"]}


def folder_of(outcome):
    return Path("evidence/adhoc", outcome.json["run_id"])


def test_every_fault_of_churn_has_a_cause():
    ours = {name for name, fault in FAULTS.items() if fault.tamper.__module__ == churn.__name__}
    assert ours == set(CAUSES)


def test_a_short_soak_proves_nothing(sim, soak):
    outcome = soak(sim(), 12)
    assert (outcome.exit, outcome.codes) == (3, {"soak-too-short", "eviction-unproven"})
    assert outcome.json["fault_rate_under"] is None
    assert outcome.json["score_noise"] == 0


def test_a_model_that_fails_the_quiet_control_proves_nothing(sim, soak, tampering):
    outcome = soak(sim(tampering(misremember)), 200)
    assert (outcome.exit, outcome.codes, outcome.json["replies"]) == (3, {"model-limit"}, 0)


def test_a_busy_serve_is_refused_and_a_dry_run_sends_nothing(sim, soak):
    serve = sim()
    assert soak(serve, 10, "--dry-run").json["kind"] == "dry-run"
    serve.engine.scheduler.waiting = 2
    outcome = soak(serve, 10)
    assert (outcome.exit, "is busy" in outcome.err, serve.requests) == (2, True, [])


@pytest.mark.parametrize("flags", [("--duration", "0"), ("--pool-tokens", 9), ("--deadline", 9)])
def test_bad_settings_are_refused(flags, cli):
    outcome = cli("soak", "--base-url", "localhost:1", "--dry-run", *flags)
    assert (outcome.exit, flags[0] in outcome.err) == (2, True)


@slow
def test_a_healthy_serve_passes_and_says_what_was_shown(sim, soak, cli):
    outcome = soak(sim(**POOL, adapters=2), 220, "--html", "soak.html")
    result = outcome.json
    assert (outcome.exit, outcome.codes) == (0, set())
    assert result["fault_rate_under"] == pytest.approx(3 / result["replies"], rel=0.02)
    assert min(result[key] for key in ("evictions", "cancels", "scored")) > 0
    assert result["conditions"]["on the adapter sim-lora-2"] > 0
    assert f"No fault in {result['replies']} replies" in Path("soak.html").read_text()
    assert cli("replay", folder_of(outcome)).exit == 0


@slow
def test_a_thinking_model_gets_room_and_is_scored(sim, soak):
    outcome = soak(sim(**THINKER | {"thought_tokens": 30}), 30)
    assert outcome.codes == {"soak-too-short", "eviction-unproven"}
    assert (outcome.json["scored"] > 0, outcome.json["largest_score_gap"]) == (True, 0)


@slow
@pytest.mark.parametrize("is_steady", [True, False])
def test_a_weak_models_own_mistakes_do_not_fail_the_serve(is_steady, sim, soak, monkeypatch):
    answer, rng = model.answer, random.Random(1)

    def weak(exchange):
        answer(exchange)
        draw = zlib.crc32(exchange.prompt().encode()) / 2**32 if is_steady else rng.random()
        if draw < 0.15:
            misremember(exchange)

    monkeypatch.setattr(model, "answer", weak)
    # The random one is no model whose tokens could be scored.
    outcome = soak(sim(**POOL), 180, *([] if is_steady else ["--api", "messages"]))
    assert (failing(outcome), outcome.json["model_slips"] > 0) == ({}, True)
    assert outcome.codes & {"model-slips", "soak-unsettled"}


@slow
def test_a_leak_after_eviction_is_named_replayed_and_found_fixed(sim, soak, cli):
    serve = sim("stale-cache-restore", **POOL)
    outcome = soak(serve, 400)
    assert outcome.exit == 1
    assert "evicted" in failing(outcome)["cross-request-leak"]
    assert "cross-request-leak" in {
        r["outcome"] for r in rows_of(folder_of(outcome) / "trace.jsonl")
    }
    serve.settings.faults = ()
    again = cli("replay", folder_of(outcome), "--json")
    assert (again.exit, again.json["failures"][0]["outcome"]) == (0, "fixed")


@slow
def test_a_trace_is_shrunk_to_the_requests_that_matter(sim, soak, cli, tampering):
    def garbles_a_third_turn(exchange):
        if len(exchange.turns) >= 3 and exchange.cached_tokens and exchange.streamed:
            garble(exchange)

    outcome = soak(sim(tampering(garbles_a_third_turn)), 100)
    assert "reply-garbled" in failing(outcome)
    again = cli("replay", folder_of(outcome), "--bug-report", "bug.md", "--json")
    [failure] = again.json["failures"]
    assert (again.exit, failure["shrunk"]["steps_after"]) == (1, 2)
    assert failure["shrunk"]["trace"][1].endswith("goes wrong")
    assert len(rows_of(folder_of(again) / "trace-1.jsonl")) == 2
    assert "In the trace" in Path("bug.md").read_text()
    (folder_of(outcome) / "trace.jsonl").write_text("not a row\n")
    assert "damaged: line 1" in cli("replay", folder_of(outcome)).err


@slow
def test_a_serve_that_wears_out_is_wrong_alone_too_and_still_fails(sim, soak, tampering):
    outcome = soak(sim(tampering(lambda e: e.number > 140 and misremember(e))), 190)
    assert "after the first 128 requests" in failing(outcome)["answers-corrupted"]
    assert outcome.findings[0]["fix"].startswith("Restart the serve")


@slow
def test_a_fluent_reply_from_a_wrong_cache_is_caught_by_scoring(sim, soak, tampering):
    def drifts(exchange):
        if exchange.drawn_from and exchange.cached_tokens:
            exchange.content, exchange.drawn_from = invent("?", exchange.sampling, random.Random(1))

    outcome = soak(sim(tampering(drifts)), 200)
    assert (outcome.exit, [*failing(outcome)]) == (1, ["rescore-mismatch"])


@slow
def test_a_bad_backend_behind_a_router_is_named(sim, soak, host):
    good, bad = (make_app(SimEngine(SimSettings(faults=f))) for f in [(), ("special-token-leak",)])
    turns = cycle([("a", good), ("b", good), ("c", bad)])

    async def router(scope, receive, send):
        name, app = next(turns) if scope["path"].endswith("chat/completions") else ("a", good)

        async def naming(message):
            if "headers" in message:
                message["headers"] = [*message["headers"], (b"x-upstream", name.encode())]
            await send(message)

        await app(scope, receive, naming)

    outcome = soak(SimpleNamespace(url=host(router)), 80)
    assert "from the backend c" in failing(outcome)["control-token-leak"]


@slow
def test_one_request_that_hangs_fails(sim, soak, tampering, monkeypatch):
    monkeypatch.setattr("preflight.soak.player._LEAST_PATIENCE_S", 2)
    hung = []

    def hangs_once(exchange):
        if exchange.number > 15 and not hung and exchange.cap == 48 and not exchange.streamed:
            hung.append(exchange)
            exchange.delivery = "hang"

    outcome = soak(sim(tampering(hangs_once, "wire")), 90)
    assert (outcome.exit, [*failing(outcome)]) == (1, ["timeout"])


@slow
def test_a_serve_that_dies_fails_and_what_was_seen_is_kept(sim, soak, tampering, monkeypatch):
    monkeypatch.setattr("preflight.send.sender._PROBES", 2)

    def dies(exchange):
        if exchange.number > 40:
            raise RefusalError(500, "The engine is dead.")

    outcome = soak(sim(tampering(dies, "admission")), 200)
    assert (outcome.exit, outcome.findings[0]["code"]) == (1, "serve-died")
    assert outcome.json["replies"] > 20
