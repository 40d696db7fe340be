import json
from pathlib import Path

import anyio
import pytest

import preflight
from preflight.evidence.run import Run
from preflight.replicas import scheduler
from preflight.replicas.differences import differences
from tests.conftest import write_config
from tests.live.servers import free_port

from .conftest import QUICK, listing, message, verdicts


@pytest.mark.slow
def test_the_worst_replica_decides_and_is_named(fleet, cli):
    good, bad, other = fleet
    bad.settings.faults = ("tool-markup-leak",)
    outcome = cli("--json")
    assert (outcome.exit, outcome.causes) == (1, ["tool-markup-leak"])
    assert verdicts(outcome) == {good.url: "pass", bad.url: "fail", other.url: "pass"}
    [cause] = outcome.json["causes"]
    assert cause["replicas"] == [bad.url]
    assert cause["finding"]["message"].startswith(bad.url)

    seen = {each["id"]: each for each in outcome.json["observations"]}
    assert len(seen) == len(outcome.json["observations"])
    assert {seen[each]["replica"] for each in cause["finding"]["requests"]} == {bad.url}
    for sample in outcome.json["samples"]:
        assert sample["replica"] == seen[sample["request"]]["replica"]
    folder = Path("evidence/fast", outcome.json["run_id"])
    assert all((folder / each["request_file"]).exists() for each in seen.values())


@pytest.mark.slow
def test_each_replica_has_its_own_values_and_one_gates_load(fleet, cli):
    def prompts(serve):
        asked = [body["messages"] for body in serve.requests if "tools" in body]
        # Later turns hold the ids that the serve gave its calls.
        return {json.dumps([turn.get("content") for turn in turns]) for turns in asked}

    assert cli("--seed", 1).exit == 0
    first, loads = [*map(prompts, fleet)], {len(each.requests) for each in fleet}
    assert first[0].isdisjoint(first[1])
    assert cli("--seed", 1).exit == 0
    assert [*map(prompts, fleet)] == first

    write_config(fleet[0].url, QUICK)
    fleet[0].requests.clear()
    alone = cli("--json").json
    # Two requests connect to each replica again, and four compare its predictions.
    assert (alone["replicas"], loads) == ([], {len(fleet[0].requests) + 6})
    assert [each["name"] for each in alone["results"]] == ["smoke", "tools"]


@pytest.mark.slow
def test_a_fault_that_all_share_is_reported_once(fleet, cli):
    for each in fleet:
        each.settings.faults = ("nan-exclamations",)
    [cause] = cli("--json").json["causes"]
    assert cause["finding"]["message"].startswith("all 3 replicas: ")


def test_one_replicas_fault_hides_no_others(fleet, cli):
    fleet[0].settings.faults, fleet[1].settings.faults = ("sends-html",), ("tool-markup-leak",)
    where = [cause["replicas"] for cause in cli("--json").json["causes"]]
    assert where == [[fleet[0].url], [fleet[1].url]]


def test_one_that_is_not_there_is_no_pass(sim, gate):
    gone = f"http://127.0.0.1:{free_port()}/v1"
    outcome = gate(sim(), "smoke", tier=listing(gone))
    assert (outcome.exit, outcome.causes) == (3, ["unreachable"])
    assert outcome.json["causes"][0]["replicas"] == [gone]


@pytest.mark.slow
def test_one_that_hangs_holds_no_other_up(fleet, monkeypatch):
    """The others' results are on disk while it still hangs, though it was first in line."""
    fleet[0].settings.faults = ("hangs",)
    monkeypatch.setattr(scheduler, "_STARTING_AT_ONCE", 1)
    monkeypatch.setattr(scheduler, "_STARTING_S", 0.05)
    monkeypatch.setattr("preflight.replicas.gate._SAVE_EVERY_S", 0)

    def stored():
        return [json.loads(p.read_text()) for p in Path("evidence/fast").glob("*/preflight.json")]

    async def until_two_are_done():
        with anyio.fail_after(60):
            async with anyio.create_task_group() as group:
                group.start_soon(preflight.run_gate)
                while not any(len(run["replicas"]) == 2 for run in stored()):
                    await anyio.sleep(0.05)
                assert stored()[0]["verdict"] == "inconclusive"
                group.cancel_scope.cancel()

    anyio.run(until_two_are_done)
    [run] = stored()
    assert [each["verdict"] for each in run["replicas"]] == ["inconclusive", "pass", "pass"]
    assert [(c["finding"]["code"], c["replicas"]) for c in run["causes"]] == [
        ("interrupted", [fleet[0].url])
    ]


@pytest.mark.parametrize("declared", ["by replica", "by tier"])
def test_replicas_on_one_gpu_take_turns(sim, gate, declared):
    one, two = sim(), sim()
    keys = {
        "by replica": f'replica_gpus = {{ "{one.url}" = "a", "{two.url}" = ["a", "b"] }}',
        "by tier": 'gpu = "a"\nvram_mib = 1\n[gpus.a]\ncapacity_mib = 9',
    }
    outcome = gate(one, "smoke", tier=listing(two) + keys[declared])
    asked = [each["replica"] for each in sorted(outcome.json["observations"], key=_start)]
    half = len(asked) // 2
    assert (outcome.exit, asked) == (0, [one.url] * half + [two.url] * half)
    assert half > 1


def _start(observation):
    return observation["timings"]["start_s"]


@pytest.mark.slow
def test_a_subset_is_all_that_is_asked_and_the_evidence_says_so(fleet, cli):
    fleet[0].settings.faults = ("nan-exclamations",)
    outcome = cli("--json", "--replica", fleet[1].url, fleet[2].url)
    assert (outcome.exit, outcome.json["replicas_left_out"]) == (0, [fleet[0].url])
    assert fleet[0].requests == []
    assert f"Left out: {fleet[0].url}" in cli("--replica", fleet[1].url).out
    stranger = cli("--replica", f"127.0.0.1:{free_port()}")
    assert (stranger.exit, "is none of these" in stranger.err) == (2, True)


def test_with_no_set_the_flag_names_one(sim, cli):
    one, two = sim(), sim("nan-exclamations")
    outcome = cli("--base-url", one.url, "--replica", two.url, "--checks", "smoke", "--json")
    assert verdicts(outcome) == {one.url: "pass", two.url: "fail"}


def test_the_routers_own_addresses_are_not_tried_until_ours_are_given(sim, gate):
    own, sibling = sim(), sim("nan-exclamations")
    theirs = f"http://127.0.0.1:{free_port()}/v1"
    tier = f'address_from_router = "http://127.0.0.1:{free_port()}/v1"\n' + listing(theirs)
    outcome = gate(own, "smoke", tier=tier)
    assert (outcome.exit, outcome.codes, verdicts(outcome)) == (0, {"replicas-unchecked"}, {})
    assert theirs in message(outcome, "replicas-unchecked")
    assert "replica_addresses" in outcome.findings[0]["fix"]

    mapped = f'replica_addresses = {{ "{theirs}" = "{sibling.url}" }}'
    outcome = gate(own, "smoke", tier=tier + mapped)
    assert verdicts(outcome) == {own.url: "pass", sibling.url: "fail"}
    assert "replicas-unchecked" not in outcome.codes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trait", "how"),
    [
        ("version", {"version": "0.2.0"}),
        ("model", {"model": "other"}),
        ("window", {"context": 16384}),
        ("template", {"faults": ("template-changed",)}),
    ],
)
def test_the_odd_one_out_warns_or_fails_on_demand(fleet, gate, trait, how):
    vars(fleet[0].settings).update(how)
    outcome = gate(fleet[0], "smoke", tier=listing(*fleet[1:]))
    assert outcome.exit == 0
    assert message(outcome, "replicas-differ").startswith(f"{fleet[0].url}: ")
    assert [d["odd"] for d in outcome.json["differences"] if d["trait"] == trait] == [
        [fleet[0].url]
    ]
    demand = f'replicas_must_match = ["{trait}"]'
    outcome = gate(fleet[0], "smoke", tier=listing(*fleet[1:]) + demand)
    assert (outcome.exit, outcome.causes) == (1, ["replicas-differ"])


@pytest.mark.slow
def test_of_two_that_differ_neither_is_blamed(sim, gate):
    outcome = gate(sim(), "smoke", tier=listing(sim(version="0.2.0")))
    assert message(outcome, "replicas-differ").startswith("there is no majority")


@pytest.mark.slow
def test_what_replicas_support_and_how_long_they_take_is_compared(fleet, cli):

    whole = Run.model_validate(cli("--json").json)
    runs = []
    for serve, seconds, support in zip(fleet, (1, 1.2, 5), ("yes", "refused", "yes"), strict=True):
        own = [each for each in whole.observations if each.replica == serve.url]
        for each in own:
            each.timings.end_s = each.timings.start_s + seconds
        changes = {"base_url": serve.url, "observations": own, "supports": {"stop": support}}
        runs.append(whole.model_copy(update=changes))
    found = {each.trait: each.odd for each in differences(runs, our_lag_s=0)}
    assert found == {"supports": [fleet[1].url], "latency": [fleet[2].url]}
    # A delay that our own process could have caused is no replica's.
    assert [each.trait for each in differences(runs, our_lag_s=2)] == ["supports"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('replicas_from = "kubectl get pods"', "no shell is used"),
        ('replicas_must_match = ["verison"]', "did you mean 'version'"),
        ('replicas_from = "router"', "needs a [router]"),
        ('waive = { replicas-not-found = "fine" }', "can't be waived"),
    ],
)
def test_bad_keys_are_refused(sim, gate, keys, said):
    outcome = gate(sim(), tier=keys)
    assert (outcome.exit, said in outcome.err) == (2, True)
