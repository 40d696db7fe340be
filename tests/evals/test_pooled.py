"""Drift of embeddings and rerank."""

import pytest

from tests.conftest import write_config
from tests.proxies import without_routes

SMALL = "samples = 20\nlatency = { requests = 2, prompt_tokens = 100 }\n"


@pytest.mark.slow
def test_a_serve_restarted_with_the_wrong_pooling_is_caught_against_its_baseline(
    sim, cli, tolerates_lag
):
    serve = sim(context=256)
    write_config(serve.url, f'api = "embeddings"\n{SMALL}')
    assert cli("--tier", "fast").exit == 0
    assert cli("baseline", "--json").json["has_reference"]
    serve.settings.faults = ("embed-half-precision",)
    assert cli("--tier", "fast", "--checks", "drift", "--json").codes == set()

    serve.settings.faults, serve.settings.version = ("embed-wrong-pooling",), "0.2.0"
    outcome = cli("nightly", "--json")
    [night] = outcome.json["tiers"]
    assert (outcome.exit, night["statuses"]["embeddings"]) == (1, "pass")
    assert [each["finding"]["code"] for each in night["causes"]] == ["vectors-moved"]

    assert cli("--tier", "fast", "--json").causes == ["vectors-moved"]
    cli("baseline")
    assert cli("--tier", "fast", "--json").result("drift")["status"] == "pass"


@pytest.mark.slow
def test_moved_vectors_fail_every_comparison_until_a_baseline_accepts_them(sim, cli):
    old, new = sim(context=256), sim("embed-half-precision", context=256)
    top = '[defaults]\napi = "embeddings"\nsamples = 10\nchecks = ["embeddings"]'
    write_config(new.url, rest=f'[tiers.old]\nbase_url = "{old.url}"', top=top)
    cli("eval", "--tier", "old", "--output", "old.json")

    def compared():
        cli("eval", "--tier", "fast", "--output", "new.json")
        pairs = [("old", "fast"), ("old.json", "fast"), ("old.json", "new.json")]
        outcomes = [cli("compare", *sides, "--json") for sides in pairs]
        return {(outcome.exit, *outcome.codes) for outcome in outcomes}

    assert compared() == {(0,)}
    new.settings.faults = ("embed-wrong-pooling",)
    assert compared() == {(1, "vectors-moved")}
    cli("--tier", "fast")
    cli("baseline", "--tier", "fast")
    assert compared() == {(0, "model-changed")}


@pytest.mark.parametrize(
    ("api", "fault", "changed", "hint"),
    [
        ("embeddings", "embed-half-precision", False, ""),
        ("embeddings", "embed-wrong-pooling", True, "suggests the pooling"),
        ("embeddings", "embed-not-unit", True, "only their length moved, from 1 to 7"),
        ("rerank", "rerank-half-precision", False, ""),
        ("rerank", "rerank-sigmoid", True, "suggests the weights"),
    ],
)
def test_a_stored_eval_tells_a_change_from_noise(api, fault, changed, hint, sim, keep, compare):
    kept = keep(sim(context=128), "before.json", "drift", 20, "--api", api)
    assert (kept.exit, kept.codes) == (0, set())
    outcome = compare("before.json", sim(fault), None, "--api", api, "--expect", "same")
    assert (outcome.exit, outcome.json["changed"]) == (int(changed), changed)
    assert hint in "".join(outcome.json["drift"]["hints"])


def test_a_bare_url_with_no_chat_is_asked_by_what_it_has(sim, compare, cli, tolerates_lag):
    paths = (f"/v1/{each}" for each in ("chat/completions", "responses", "messages", "completions"))
    serve = sim(through=without_routes(*paths))
    assert compare(serve, serve, None, "--samples", 10).json["drift"]["method"] == "vectors"
    assert cli("bench", "--base-url", serve.url, "--requests", 2).exit == 0


def test_fewer_dimensions_are_named(sim, cli):
    other = f'[tiers.cut]\nbase_url = "{sim().url}"\nextra_body.dimensions = 64'
    write_config(sim().url, rest=other, top='[defaults]\napi = "embeddings"\nsamples = 10')
    drift = cli("compare", "fast", "cut", "--json").json["drift"]
    assert drift["hints"] == ["vectors have 64 numbers, and had 128"]


@pytest.mark.slow
def test_a_replica_with_another_pooling_is_named(sim, gate):
    own, good, bad = sim(context=256), sim(context=256), sim("embed-half-precision", context=256)
    tier = f'api = "embeddings"\nsamples = 10\nreplicas = ["{good.url}", "{bad.url}"]'
    assert gate(own, "embeddings", tier=tier).codes == set()
    bad.settings.faults = ("embed-wrong-pooling",)
    outcome = gate(own, "embeddings", tier=tier)
    assert (outcome.exit, outcome.causes) == (1, ["vectors-moved"])
    differences = outcome.json["differences"]
    assert [each["odd"] for each in differences if each["trait"] == "drift"] == [[bad.url]]


def test_what_only_a_model_that_writes_can_be_asked_is_refused(sim, keep, cli):
    serve = sim()
    graded = keep(serve, "graded.json", "recall", 8, "--api", "rerank")
    assert (graded.exit, "needs a model that writes" in graded.err) == (2, True)
    keep(serve, "vectors.json", "drift", 8, "--api", "embeddings")
    write_config(serve.url)
    mixed = cli("compare", "vectors.json", "fast")
    assert (mixed.exit, "asked by embeddings" in mixed.err) == (2, True)
