"""Audit the log of a real LiteLLM in front of three replicas, and replay one of its rows."""

import os
import time
from itertools import count
from pathlib import Path

import httpx
import pytest

from tests.audit.logs import TOOL, asking

from . import litellm

pytestmark = [pytest.mark.live, pytest.mark.deep]

CALLS = 600
LOGGER = """
import json

from litellm.integrations.custom_logger import CustomLogger


class ToFile(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        with open("litellm.jsonl", "a") as file:
            file.write(json.dumps(kwargs["standard_logging_object"], default=str) + "\\n")

    async_log_failure_event = async_log_success_event


logger = ToFile()
"""


def leaking_every_twentieth_call(serve):
    answer, calls = serve.engine.answer, count(1)

    def sometimes(exchange):
        serve.settings.faults = () if next(calls) % 20 else ("tool-markup-leak",)
        return answer(exchange)

    serve.engine.answer = sometimes


def test_the_replica_that_breaks_one_call_in_twenty_is_named(sim, cli, monkeypatch):
    serves = [sim() for _ in range(3)]
    answer = (bad := serves[1]).engine.answer
    leaking_every_twentieth_call(bad)
    Path("to_file.py").write_text(LOGGER)
    rows = [litellm.row("fast", serve.url, "sim") for serve in serves]
    with litellm.proxy(litellm.config(*rows, callbacks="to_file.logger"), monkeypatch) as (url, _):
        headers = {"authorization": f"Bearer {os.environ[litellm.KEY_VARIABLE]}"}
        with httpx.Client(base_url=url, headers=headers, timeout=120) as client:
            for n in range(CALLS):
                body = asking(f"Find the parcel with id {n}.", tools=[TOOL], stream=n % 2 == 0)
                client.post("/chat/completions", json=body).raise_for_status()
        for _ in range(600):
            if Path("litellm.jsonl").read_text().count("\n") == CALLS:
                break
            time.sleep(0.1)

        result = (outcome := cli("audit", "litellm.jsonl", "--json")).json
        assert (outcome.exit, result["graded"]) == (1, CALLS)
        assert result["faulty"] == len(bad.requests) // 20
        assert [outlier["backend"] for outlier in result["outliers"]] == [bad.url]

        # LiteLLM picks a replica at random, so the replay needs a fault that is sure to show.
        bad.engine.answer, bad.settings.faults = answer, ("tool-markup-leak",)
        through = ["--base-url", url, "--api-key-env", litellm.KEY_VARIABLE, "--json"]
        [failure] = cli("replay", result["faults"][0]["row"], *through).json["failures"]
        assert (failure["finding"]["code"], [*failure["backends"]]) == (
            "tool-markup-leak",
            [bad.url],
        )
