"""The simulator's routes, which are vLLM's."""

from collections.abc import Callable
from functools import partial

import orjson
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from . import completions, messages, responses, tokenizer
from .delivery import Delivery
from .engine import SimEngine
from .exchange import Exchange, Json, RefusalError


def make_app(engine: SimEngine) -> Starlette:
    settings = engine.settings

    def key_of(request: Request) -> str:
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        key = key or request.headers.get("x-api-key", "")
        if settings.api_key and key != settings.api_key:
            raise RefusalError(401, f"The key {key!r} is not valid.")
        return key

    async def models(request: Request) -> Response:
        key_of(request)
        card = {
            "id": settings.model,
            "object": "model",
            "created": 1,
            "owned_by": "preflight-sim",
            "root": settings.model,
            "parent": None,
            "max_model_len": settings.context,
        }
        adapters = [card | {"id": name, "parent": card["id"]} for name in settings.adapter_names]
        return JSONResponse({"object": "list", "data": [card, *adapters]})

    async def chat(request: Request) -> Response:
        exchange = engine.read(await _body(request), key_of(request))
        engine.answer(exchange)
        return Delivery(engine, exchange)

    def adapted(path: str, answer: Callable[[Json, str], Exchange]) -> Route:
        """Serve an API by translating it to and from chat, as the engines do."""

        async def endpoint(request: Request) -> Response:
            engine.tamper(exchange := answer(await _body(request), key_of(request)))
            return Delivery(engine, exchange)

        return Route(path, endpoint, methods=["POST"])

    async def count_tokens(request: Request) -> Response:
        count = messages.count_tokens(engine, await _body(request), key_of(request))
        return JSONResponse({"input_tokens": count})

    async def pool(request: Request) -> Response:
        api = request.url.path.rpartition("/")[2]
        return Delivery(engine, engine.pool(await _body(request), api, key_of(request)))

    async def tokenize(request: Request) -> Response:
        body = await _body(request)
        if isinstance(body.get("prompt"), str):
            count = len(tokens := tokenizer.split(body["prompt"]))
        else:
            count, tokens = (exchange := engine.read(body)).prompt_tokens, exchange.tokens
        # A fault may count tokens that the prompt's text does not have.
        ids = [*map(tokenizer.id_of, tokens[:count])] + [0] * (count - len(tokens))
        answer = {"count": count, "max_model_len": settings.context, "tokens": ids}
        return Response(orjson.dumps(answer), media_type="application/json")

    async def version(_: Request) -> Response:
        return JSONResponse({"version": settings.version})

    async def health(_: Request) -> Response:
        return Response()

    async def metrics(_: Request) -> Response:
        return Response(engine.metrics.page(), media_type="text/plain; version=0.0.4")

    async def refuse(request: Request, error: Exception) -> Response:
        assert isinstance(error, RefusalError)
        engine.metrics.http.labels(request.url.path, f"{error.status // 100}xx").inc()
        is_anthropic = request.url.path.startswith("/v1/messages")
        return JSONResponse(
            messages.error(error.body) if is_anthropic else error.body, error.status
        )

    routes = [
        Route("/v1/models", models),
        Route("/v1/chat/completions", chat, methods=["POST"]),
        adapted("/v1/responses", responses.Responder(engine).answer),
        adapted("/v1/messages", partial(messages.answer, engine)),
        Route("/v1/messages/count_tokens", count_tokens, methods=["POST"]),
        adapted("/v1/completions", partial(completions.answer, engine)),
        Route("/v1/embeddings", pool, methods=["POST"]),
        Route("/v1/rerank", pool, methods=["POST"]),
        Route("/tokenize", tokenize, methods=["POST"]),
        Route("/version", version),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    return Starlette(routes=routes, exception_handlers={RefusalError: refuse})


async def _body(request: Request) -> Json:
    try:
        body = orjson.loads(await request.body())
    except orjson.JSONDecodeError:
        body = None
    if not isinstance(body, dict):
        raise RefusalError(400, "The body is not a JSON object.")
    return body
