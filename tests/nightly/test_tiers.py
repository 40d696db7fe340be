import pytest

from preflight.config.tier import Tier
from preflight.nightly.groups import groups_of
from tests.conftest import write_config
from tests.live.servers import free_port

QUICK = (
    'checks = ["smoke", "needle"]\nneedle_ctx = "1k"\nlatency = { requests = 8, output_tokens = 2 }'
)


@pytest.mark.slow
@pytest.mark.usefixtures("tolerates_lag")
def test_a_dead_tier_stops_no_other_and_the_worst_sets_the_exit(sim, cli):
    rest = f"""
        [tiers.dead]
        base_url = "127.0.0.1:{free_port()}"
        [tiers.broken]
        base_url = "{sim("special-token-leak").url}"
        nightly_checks = ["smoke"]"""
    write_config(sim(ttft_ms=400).url, QUICK, rest)
    outcome = cli("nightly", "--json")
    fast, dead, broken = outcome.json["tiers"]
    assert [each["verdict"] for each in (fast, dead, broken)] == ["pass", "inconclusive", "fail"]
    assert fast["latency"][0]["value"] >= 399
    assert dead["causes"][0]["finding"]["code"] == "unreachable"
    assert (outcome.exit, cli("nightly", "--tier", "dead").exit) == (1, 3)


def test_a_busy_serve_is_not_timed_and_raises_no_alarm_unless_the_tier_names_that(sim, cli):
    serve = sim()
    serve.engine.scheduler.waiting = 2
    write_config(serve.url, QUICK)
    outcome = cli("nightly", "--json")
    [night] = outcome.json["tiers"]
    assert (outcome.exit, night["left_out"], night["latency"]) == (0, ["latency"], [])
    assert night["latency_note"].startswith("not compared: fast is busy")

    write_config(serve.url, 'nightly_checks = ["smoke", "latency"]')
    outcome = cli("nightly", "--json")
    codes = [finding["code"] for finding in outcome.json["tiers"][0]["findings"]]
    assert (outcome.exit, "left-out" in codes) == (3, True)


def test_only_tiers_that_may_share_a_card_take_turns():
    def tier(name, url, *gpus):
        return Tier(name=name, base_url=url, **({"gpu": gpus, "vram_mib": 1} if gpus else {}))

    tiers = [
        tier("a", "one:1", "g0"),
        tier("b", "one:2", "g1"),
        tier("c", "one:3", "g2"),
        tier("spans", "one:4", "g0", "g1"),
        tier("d", "two:1"),
        tier("e", "two:2"),
    ]
    groups = [[each.name for each in group] for group in groups_of(tiers)]
    assert groups == [["c"], ["a", "b", "spans"], ["d", "e"]]
