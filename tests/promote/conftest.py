"""A deployment on loopback: two simulated serves behind a small router."""

import json
import random
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import httpx
import pytest
import yaml
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.conftest import write_config

LIVE, CANDIDATE, LOADED = Path("deploy/router.yaml"), Path("new.yaml"), Path("loaded.yaml")
QUICK = 'checks = ["smoke"]\nroute = "fast"\n'


def router_app(loaded, names_backends):
    """Route as the last reload said. Rows go by weight or take turns, and a failure falls back."""
    turns, chance = count(), random.Random(1)

    def pick(rows):
        weights = [row["litellm_params"].get("weight", 0) for row in rows]
        return chance.choices(rows, weights)[0] if any(weights) else rows[next(turns) % len(rows)]

    async def forward(path, row, body):
        given = row["litellm_params"]
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            body = body | {"model": given["model"].removeprefix("openai/")}
            body = {
                k: v for k, v in body.items() if k not in given.get("additional_drop_params", ())
            }
            key = {"Authorization": f"Bearer {given.get('api_key')}"}
            return await client.post(f"{given['api_base']}/{path}", json=body, headers=key), given

    async def chat(request):
        body, config = await request.json(), yaml.safe_load(loaded.read_text())
        for name in config.get("include", ()):
            more = yaml.safe_load((loaded.parent / LIVE.parent / name).read_text())
            config["model_list"] += more["model_list"]
        for route in (body["model"], config.get("fallback")):
            if rows := [row for row in config["model_list"] if row["model_name"] == route]:
                reply, given = await forward(request.path_params["api"], pick(rows), body)
                if reply.status_code == 200:
                    named = {"x-litellm-model-api-base": given["api_base"]}
                    return Response(reply.content, headers=named if names_backends else {})
        return JSONResponse({"error": {"message": f"No route to {body['model']}"}}, 404)

    async def health(request):
        return Response(status_code=503 if "unhealthy" in loaded.read_text() else 200)

    routes = [Route("/v1/{api:path}", chat, methods=["POST"]), Route("/health", health)]
    return Starlette(routes=routes)


def rows(*routes, **top):
    """Write a LiteLLM config of (route, URL, model) rows, which may end in more parameters."""

    def row(route, url, model, more=None):
        params = {"model": f"openai/{model}", "api_base": url} | (more or {})
        return {"model_name": route, "litellm_params": params}

    return yaml.safe_dump({"model_list": [row(*route) for route in routes], **top})


@dataclass
class Site:
    fast: object
    heavy: object
    router: str
    old: str
    cli: object

    def configure(self, tier="", router="", rest="", reload=("cp", str(LIVE), str(LOADED))):
        sections = f"""
        [tiers.heavy]
        base_url = "{self.heavy.url}"
        route = "heavy"
        [router]
        base_url = "{self.router}"
        health_url = "{self.router.removesuffix("/v1")}/health"
        config = "{LIVE}"
        reload = {json.dumps(reload)}
        wait = 2
        settle = 0
        {router}
        {rest}"""
        write_config(self.fast.url, QUICK + tier, sections)

    def run_with(self, *routes, **top):
        """Put the router on a config of these rows and the route `heavy`."""
        self.old = rows(*routes, ("heavy", self.heavy.url, "big"), **top)
        LIVE.write_text(self.old)
        LOADED.write_text(self.old)

    def propose(self, *fast_rows, **top):
        fast_rows = fast_rows or [("fast", self.fast.url, "sim")]
        CANDIDATE.write_text(rows(*fast_rows, ("heavy", self.heavy.url, "big"), **top))

    def promote(self, *flags, yes=True):
        words = [
            "promote",
            "--tier",
            "fast",
            "--candidate",
            CANDIDATE,
            "--allow-simulated",
            "--json",
        ]
        return self.cli(*words, *["--yes"] * yes, *flags)

    def rollback(self, *flags, tier="fast"):
        return self.cli("rollback", "--tier", tier, "--yes", "--json", *flags)

    def is_as_before(self):
        return LIVE.read_text() == LOADED.read_text() == self.old


@pytest.fixture
def make_site(sim, host, cli):
    def make(names_backends=True, router_through=lambda app: app, **fast_options):
        fast, heavy = sim(**fast_options), sim(model="big")
        old = rows(("fast", heavy.url, "big"), ("heavy", heavy.url, "big"))
        LIVE.parent.mkdir()
        LIVE.write_text(old)
        shutil.copy(LIVE, LOADED)
        site = Site(
            fast,
            heavy,
            host(router_through(router_app(LOADED.resolve(), names_backends))),
            old,
            cli,
        )
        site.configure()
        site.propose()
        return site

    return make


@pytest.fixture
def site(make_site):
    return make_site()
