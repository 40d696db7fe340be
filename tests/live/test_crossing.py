"""A LiteLLM release that really hands one request's stream events to another, and a later one."""

import pytest

from . import install, servers
from .litellm import config, row

pytestmark = [pytest.mark.live, pytest.mark.deep]


@pytest.mark.parametrize(
    ("program", "causes"), [(install.litellm, []), (install.crossing_litellm, ["streams-crossed"])]
)
def test_isolation_over_messages(program, causes, sim, gate):
    backend = row("fast", sim(ttft_ms=20, itl_ms=5).url, "sim", model="hosted_vllm/sim")
    with servers.litellm(program(), config(backend)) as url:
        chat = gate(url, "isolation")
        messages = gate(url, "isolation", tier='api = "messages"')
    assert (chat.exit, chat.causes) == (0, [])
    assert (messages.exit, messages.causes) == (1 if causes else 0, causes)
