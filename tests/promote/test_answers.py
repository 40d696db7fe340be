"""A promotion is held to the tier's reference, and `require_eval` to every replica."""

from pathlib import Path

import pytest

from tests.evals.conftest import Swappable, other_weights, swap, wrong_on  # noqa: F401
from tests.replicas.conftest import listing, message

from .conftest import LIVE, LOADED, rows

SUITES = 'suites = ["drift", "c.jsonl"]\nsamples = 8\nmax_drop = 0.4\n'


@pytest.fixture
def site(make_site, swap):  # noqa: F811
    site = make_site(through=swap)
    site.swap = swap
    return site


@pytest.fixture
def search(make_site):
    """The tier `fast` serves embeddings, and its route is on another serve with the same ones."""
    site = make_site(context=256)
    site.configure('api = "embeddings"\nsamples = 10')
    config = Path("preflight.toml")
    config.write_text(config.read_text().replace('["smoke"]', '["embeddings"]'))
    return site


def references():
    return {path: path.read_bytes() for path in Path("evidence").glob("*/*/reference.json")}


def assert_refused(site, code, *flags):
    before, kept = LIVE.read_text(), references()
    outcome = site.promote(*flags)
    failing = {f["code"] for f in outcome.findings if f["severity"] == "error" or f["inconclusive"]}
    assert (outcome.exit != 0, failing) == (True, {code})
    assert (LIVE.read_text(), references()) == (before, kept)
    return outcome


@pytest.mark.slow
def test_moved_vectors_are_not_promoted_until_a_baseline_accepts_them(search, cli):
    assert search.promote().json["outcome"] == "promoted"
    kept = references()
    search.fast.settings.faults = ("embed-half-precision",)
    assert (search.promote().exit, references()) == (0, kept)

    search.fast.settings.faults = ("embed-wrong-pooling",)
    assert_refused(search, "vectors-moved", "--dry-run")
    assert_refused(search, "vectors-moved")
    assert cli("--tier", "fast", "--json").causes == ["vectors-moved"]
    assert cli("baseline", "--tier", "fast").exit == 0
    assert search.promote().json["outcome"] == "promoted"


@pytest.mark.slow
def test_with_no_reference_the_vectors_must_be_those_of_the_route(search):
    assert search.promote("--dry-run").exit == 0
    search.fast.settings.faults = ("embed-wrong-pooling",)
    assert_refused(search, "vectors-moved")
    # A route that is new has no index to fit.
    for path in (LIVE, LOADED):
        path.write_text(rows(("heavy", search.heavy.url, "big")))
    assert search.promote().json["outcome"] == "promoted"


@pytest.mark.slow
def test_the_suites_are_held_to_the_standing_reference(site):
    site.configure(SUITES)
    assert site.promote().exit == 0
    site.swap.wrappers = [wrong_on(1)]
    assert "from 100.0% to 0.0%" in message(assert_refused(site, "suite-worse"), "suite-worse")
    site.swap.wrappers = [other_weights()]
    outcome = site.promote()
    assert (outcome.json["outcome"], outcome.codes) == ("promoted", {"model-changed"})
    assert site.promote("--dry-run").codes == set()


@pytest.mark.slow
def test_a_small_suite_passes_the_same_model_and_settles_nothing_of_another(site):
    site.configure(SUITES.replace("0.4", "0.05"))
    site.promote()
    assert site.promote("--dry-run").codes == set()
    site.swap.wrappers = [other_weights()]
    assert assert_refused(site, "suite-unsettled").exit == 3


@pytest.mark.slow
def test_with_no_graded_suite_undeclared_drift_is_not_promoted(site):
    site.configure(tier := 'suites = ["drift"]\nsamples = 8\n')
    site.promote()
    site.swap.wrappers = [other_weights()]
    assert_refused(site, "drift-undeclared")
    site.configure(tier + 'settings.quantization = "fp8"')
    assert site.promote().json["outcome"] == "promoted"


@pytest.mark.slow
def test_another_tier_on_the_route_is_held_to_the_one_that_it_replaces(site, sim, cli):
    site.configure(SUITES)
    site.promote()
    green = sim(through=(green_swap := Swappable()))
    tier = f'[tiers.green]\nbase_url = "{green.url}"\nroute = "fast"\nchecks = ["smoke"]\n{SUITES}'
    site.configure(SUITES, rest=tier)
    site.propose(("fast", green.url, "sim"))
    words = ["--candidate", "new.yaml", "--allow-simulated", "--dry-run", "--json"]
    assert cli("promote", "--tier", "green", *words).exit == 0
    green_swap.wrappers = [wrong_on(1)]
    assert cli("promote", "--tier", "green", *words).codes == {"suite-worse"}


@pytest.mark.slow
@pytest.mark.parametrize("require_eval", [False, True])
def test_every_replica_is_graded(site, sim, cli, require_eval):
    second = sim(through=(second_swap := Swappable()))
    site.propose(("fast", site.fast.url, "sim"), ("fast", second.url, "sim"))
    site.configure(f"{SUITES}{listing(second)}require_eval = {str(require_eval).lower()}")
    if require_eval:
        cli("compare", "heavy", "fast")
        assert site.promote("--dry-run").exit == 0
    else:
        assert site.promote().exit == 0
    second_swap.wrappers = [wrong_on(1)]
    assert message(assert_refused(site, "suite-worse"), "suite-worse").startswith(second.url)


@pytest.mark.slow
def test_a_serve_is_no_control_for_itself(site, sim, cli):
    second = sim()
    site.propose(("fast", site.fast.url, "sim"), ("fast", second.url, "sim"))
    site.configure(f"samples = 8\nrequire_eval = true\n{listing(second)}")
    drift = ("--suites", "drift")
    cli("compare", "heavy", "fast", *drift)
    assert site.promote("--dry-run").exit == 0
    cli("eval", "--tier", "fast", "--output", "own.json", *drift)
    for control in (
        "fast",
        site.fast.url.replace("127.0.0.1", "localhost"),
        "own.json",
        second.url,
    ):
        assert cli("compare", control, "fast", *drift).exit == 0
        assert_refused(site, "eval-against-itself")

    site.fast.settings.version = "0.2.0"
    cli("compare", "own.json", "fast")
    assert site.promote("--dry-run").exit == 0
    Path("own.json").unlink()
    assert_refused(site, "eval-outdated")


@pytest.mark.slow
def test_a_serve_that_has_the_route_may_be_compared_with_its_reference(site, cli):
    site.configure(SUITES)
    site.promote()
    site.configure(f"{SUITES}require_eval = true")
    assert cli("compare", *references(), "fast").exit == 0
    assert site.promote("--dry-run").exit == 0
