"""Scoring a reply again, on real engines. `python -m tests.live.soak` runs a whole soak."""

import statistics

import anyio
import pytest

from preflight import Tier
from preflight.evidence.soak import Sizing, Step
from preflight.gate.recorder import Recorder
from preflight.send.connect import connect
from preflight.send.sender import Sender
from preflight.send.tasks import gather
from preflight.soak.run import Rig

from .soak import ENGINES

pytestmark = [pytest.mark.live, pytest.mark.deep]


async def gaps_of(url, replies=5):
    """Return the limit, the gaps of a batch, and its gaps under each other's prompts."""
    rig = Rig(Sender(await connect(Tier(base_url=url))), 1, Sizing(), Recorder())
    prose = {"task": "prose", "answer_tokens": 16, "logprobs": True}
    steps = [Step(id=n, conversation=n, tokens=16 + 2 * n, **prose) for n in range(replies)]
    requests = [rig.prompts.write(step).request for step in steps]
    assert await rig.control() is None
    print(f"noise {rig.rescorer.noise}", flush=True)
    batch = [rig.sender.target.prepare(request) for request in requests]
    await gather(map(rig.sender.send, batch))
    batched = [await rig.rescorer.gap(reply) for reply in batch]
    print(f"batched {batched}: {[reply.text for reply in batch]}", flush=True)
    for index, reply in enumerate(batch):
        reply.asked = requests[index - 1]
    swapped = [await rig.rescorer.gap(reply) for reply in batch]
    print(f"swapped {swapped}", flush=True)
    return rig.rescorer.limit, batched, swapped


@pytest.mark.parametrize("engine", ENGINES)
def test_scoring_catches_a_reply_to_another_prompt_and_passes_batching(engine):
    with ENGINES[engine]() as url:
        limit, batched, swapped = anyio.run(gaps_of, url)
    # Two prompts may be so alike that one's reply is a likely reply to the other.
    assert max(batched) < limit < statistics.median(swapped)
