"""A LiteLLM release that really hands one request's stream events to another, and a later one."""

import pytest

from . import install
from .litellm import KEY_VARIABLE, config, proxy, row

pytestmark = [pytest.mark.live, pytest.mark.deep]


@pytest.mark.parametrize(
    ("program", "causes"), [(install.litellm, []), (install.crossing_litellm, ["streams-crossed"])]
)
def test_isolation_over_messages(program, causes, sim, gate, monkeypatch):
    backend = row("fast", sim(ttft_ms=20, itl_ms=5).url, "sim", model="hosted_vllm/sim")
    key = f'api_key_env = "{KEY_VARIABLE}"'
    with proxy(config(backend), monkeypatch, program()) as (url, _):
        chat = gate(url, "isolation", tier=key)
        messages = gate(url, "isolation", tier=f'{key}\napi = "messages"')
    assert (chat.exit, chat.causes) == (0, [])
    assert (messages.exit, messages.causes) == (1 if causes else 0, causes)
