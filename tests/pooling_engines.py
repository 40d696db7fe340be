"""Wrappers that give the simulator the routes and the bodies of Infinity and of TEI."""

import httpx
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route


async def _forward(app, api, body):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        return await client.post(f"http://sim/v1/{api}", json=body)


def as_infinity(app):
    """As 0.0.78 was seen to do: its routes have no /v1, and its usage counts characters."""

    async def pool(request):
        body = await request.json()
        reply = await _forward(app, request.url.path[1:], body)
        if reply.is_error:
            return Response(reply.content, reply.status_code)
        texts = body.get("documents") or body["input"]
        texts = [texts] if isinstance(texts, str) else texts
        count = sum(len(body.get("query", "") + text.strip()) for text in texts)
        usage = {"prompt_tokens": count, "total_tokens": count}
        return JSONResponse(reply.json() | {"usage": usage})

    models = Route("/models", JSONResponse({"data": [{"id": "sim", "owned_by": "infinity"}]}))
    posts = [Route(path, pool, methods=["POST"]) for path in ("/embeddings", "/rerank")]
    return Starlette(routes=[models, *posts])


def as_tei(kind, window, key=None):
    """From the source of 1.9.3. `kind` is "embedding" or "reranker"."""

    def wrap(app):
        async def info(request):
            if key and request.headers.get("authorization") != f"Bearer {key}":
                return Response(status_code=401)
            told = {"model_id": "/data/sim", "served_model_name": "sim", "version": "1.9.3"}
            return JSONResponse(told | {"model_type": {kind: {}}, "max_input_length": window})

        async def embed(request):
            if kind != "embedding":
                return JSONResponse({"message": "Model is not an embedding model"}, 424)
            reply = await _forward(app, "embeddings", await request.json())
            return Response(reply.content, 422 if reply.is_error else 200)

        async def rerank(request):
            if "texts" not in (body := await request.json()):
                return Response("missing field `texts`", 422)
            if kind != "reranker":
                return JSONResponse({"error": "model is not a re-ranker model"}, 424)
            asked = {"model": "sim", "query": body["query"], "documents": body["texts"]}
            if (reply := await _forward(app, "rerank", asked)).is_error:
                return Response(reply.content, 422)
            return JSONResponse(
                [
                    {"index": result["index"], "score": result["relevance_score"]}
                    | (result["document"] if body.get("return_text") else {})
                    for result in reply.json()["results"]
                ]
            )

        posts = {"/embeddings": embed, "/v1/embeddings": embed, "/rerank": rerank}
        routes = [Route(path, answer, methods=["POST"]) for path, answer in posts.items()]
        return Starlette(routes=[Route("/info", info), *routes])

    return wrap
