"""What the router does with a config counts, and not only what the config says."""

import json

import pytest
from starlette.responses import JSONResponse

from tests.gate.test_busy import has_users
from tests.proxies import intercepting

from .conftest import CANDIDATE, LIVE, LOADED
from .test_promote import assert_undone
from .test_rollback import ending

NO_RELOAD = ("true",)


@pytest.mark.slow
@pytest.mark.parametrize("names_backends", [True, False])
def test_a_rollback_whose_reload_does_nothing_fails(names_backends, make_site):
    site = make_site(names_backends)
    assert site.promote().exit == 0
    site.configure(reload=NO_RELOAD)
    assert ending(site.rollback()) == (1, "refused", {"config-not-loaded"})
    assert LIVE.read_text() == LOADED.read_text() == CANDIDATE.read_text()
    site.configure()
    assert (site.rollback().exit, site.is_as_before()) == (0, True)


@pytest.mark.slow
def test_a_rollback_that_nothing_can_confirm_is_inconclusive(make_site):
    site = make_site(names_backends=False)
    assert site.promote().exit == 0
    site.configure(reload=NO_RELOAD)
    has_users(site.fast)
    assert ending(site.rollback()) == (3, "rolled-back", {"route-unproven"})


@pytest.mark.slow
def test_a_row_that_a_rollback_restores_must_answer(site, sim):
    site.run_with(("fast", site.fast.url, "sim"), ("fast", sim().url, "sim"))
    assert site.promote().exit == 0
    site.configure(reload=NO_RELOAD)
    assert ending(site.rollback()) == (3, "rolled-back", {"row-not-tried"})


@pytest.mark.slow
def test_a_replica_that_the_candidate_removes_must_be_gone(site, sim):
    kept = [("fast", site.fast.url, "sim"), ("extra", site.fast.url, "sim")]
    site.run_with(*kept, ("extra", sim().url, "sim"))
    site.propose(*kept)
    site.configure(reload=NO_RELOAD)
    assert_undone(site, site.promote(), "config-not-loaded")
    site.configure()
    assert site.promote().exit == 0


def drop_results(body):
    body["messages"] = [turn for turn in body["messages"] if turn["role"] != "tool"]


def mangle_unicode(body):
    body.update(json.loads(json.dumps(body, ensure_ascii=False).encode("ascii", "replace")))


def refuse_null_content(body):
    has_null = any(turn.get("content", "") is None for turn in body["messages"])
    return JSONResponse({"error": {"message": "content is null"}}, 400) if has_null else None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "code"),
    [
        (drop_results, "route-answer-wrong"),
        (lambda body: body.pop("response_format", None) and None, "route-answer-wrong"),
        (mangle_unicode, "route-answer-wrong"),
        (refuse_null_content, "route-broken"),
    ],
)
def test_a_router_that_loses_part_of_a_request_is_undone(harm, code, make_site):
    harms = [harm]

    async def handle(scope, body):
        return harms[0](body) if harms and "messages" in body else None

    site = make_site(router_through=intercepting(handle))
    assert_undone(site, site.promote(), code)
    harms.clear()
    assert site.promote().exit == 0


@pytest.mark.slow
def test_what_the_serve_itself_lacks_is_not_laid_to_the_router(make_site):
    site = make_site()
    site.fast.settings.faults = ("schema-ignored",)
    assert site.promote().exit == 0


@pytest.mark.slow
def test_every_row_of_the_route_must_carry_tools(site, sim):
    own, other = ("fast", site.fast.url, "sim"), ("fast", sim().url, "sim")
    site.propose(own, (*other, {"additional_drop_params": ["tools"]}))
    assert_undone(site, outcome := site.promote(), "route-answer-wrong")
    assert other[1] in outcome.findings[0]["message"]
    site.propose(own, other)
    assert site.promote().exit == 0
