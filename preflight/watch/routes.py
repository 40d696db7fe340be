"""A watcher's routes. Each answers from the last state, and sends nothing to any serve."""

import base64
import hmac
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from ..evidence.codes import finding
from ..evidence.watch import WatchCause
from ..report import html
from ..report.formats import Report
from ..report.text import printable
from ..wire import untrusted
from . import metrics as prometheus
from .replica import cause_of
from .tier import verdict_for
from .watcher import Watcher

Handler = Callable[[Request], Awaitable[Response]]
_REVISION = re.compile(r"[\w.:+/-]{1,128}", re.ASCII)
_LARGEST_BODY = 64 * 1024
_NOT_WATCHED = "this watcher has no such tier"
# Flagger takes 200 to 202 for a yes, and tries a 5xx or a 429 again.
_NO = 409
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def make_app(watcher: Watcher, token: str | None) -> Starlette:
    async def healthz(_: Request) -> Response:
        if watcher.stalled:
            return PlainTextResponse("probing has stopped; see the log\n", 503)
        return PlainTextResponse("ok\n")

    async def ready(request: Request) -> Response:
        tier = watcher.tiers.get(request.path_params["tier"])
        if request.query_params.keys() - {"replica"}:
            return PlainTextResponse("the only parameter is `replica`\n", 503)
        if tier and tier.is_ready(request.query_params.get("replica")):
            return PlainTextResponse("ready\n")
        return PlainTextResponse("not ready\n" if tier else f"{_NOT_WATCHED}\n", 503)

    async def verdict(request: Request) -> Response:
        tier = watcher.tiers.get(request.path_params["tier"])
        revision = request.query_params.get("revision")
        # Argo Rollouts takes any other status than 200 for an error, and aborts.
        if tier is None:
            causes = [cause_of(finding("watch-broken", _NOT_WATCHED))]
        # With a misspelt parameter, the answer would come from another revision's gate.
        elif request.query_params.keys() - {"revision"}:
            causes = [cause_of(finding("watch-broken", "the only parameter is `revision`"))]
        elif revision is None:
            causes = tier.causes()
        elif _REVISION.fullmatch(revision):
            tier.name_revision(revision)
            causes = tier.causes_of_revision()
        else:
            causes = [cause_of(finding("watch-broken", "the revision is empty or malformed"))]
        since = tier.state.since.isoformat() if tier else None
        listed = [cause.model_dump(mode="json") for cause in causes]
        return JSONResponse({"verdict": verdict_for(causes), "since": since, "causes": listed})

    async def flagger(request: Request) -> Response:
        wanted = {"confirm": "pass", "rollback": "fail"}.get(request.path_params["hook"])
        if wanted is None or (tier := watcher.tiers.get(request.path_params["tier"])) is None:
            raise HTTPException(404, _NOT_WATCHED if wanted else None)
        revision = (await _body(request)).get("checksum")
        if not (isinstance(revision, str) and _REVISION.fullmatch(revision)):
            raise HTTPException(400, "the body must be JSON that names a revision in `checksum`")
        tier.name_revision(revision)
        causes = tier.causes_of_revision()
        return PlainTextResponse(_in_words(causes), 200 if verdict_for(causes) == wanted else _NO)

    async def metrics(_: Request) -> Response:
        return Response(prometheus.render(watcher), media_type="text/plain; version=0.0.4")

    async def page(_: Request) -> Response:
        return HTMLResponse(html.render(Report([watcher.snapshot()])), headers={"refresh": "30"})

    def guarded(handler: Handler) -> Handler:
        async def answer(request: Request) -> Response:
            if token and not hmac.compare_digest(_token_in(request), token.encode()):
                challenge = {"www-authenticate": 'Basic realm="preflight"'}
                raise HTTPException(401, "a token is required", challenge)
            response = await handler(request)
            response.headers.update(_HEADERS)
            return response

        return answer

    # Render once now, so that no request waits while the templates compile.
    html.render(Report([watcher.snapshot()]))
    return Starlette(
        routes=[
            Route("/healthz", healthz),
            Route("/ready/{tier}", guarded(ready)),
            Route("/verdict/{tier}", guarded(verdict)),
            Route("/hooks/flagger/{tier}/{hook}", guarded(flagger), methods=["POST"]),
            Route("/metrics", guarded(metrics)),
            Route("/", guarded(page)),
        ]
    )


def _token_in(request: Request) -> bytes:
    """Take a bearer token, or a password, which a browser and a URL of Flagger's can give."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""


async def _body(request: Request) -> untrusted.Json:
    data = b""
    async for chunk in request.stream():
        if len(data := data + chunk) > _LARGEST_BODY:
            raise HTTPException(413, f"the body is over {_LARGEST_BODY // 1024} KiB")
    return untrusted.as_dict(untrusted.parse(data))


def _in_words(causes: list[WatchCause]) -> str:
    """Return one line, which Flagger puts in an event and may forward to a chat."""
    named = (f"{cause.finding.code} {' '.join(cause.replicas[:3])}".strip() for cause in causes)
    return printable(": ".join(filter(None, [verdict_for(causes), "; ".join(named)]))) + "\n"
