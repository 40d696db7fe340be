"""The taped path makes of a serve's reply what the client does."""

import socket
import threading

import anyio
import orjson
import pytest
import trustme
import uvicorn

from preflight.config.tier import Tier
from preflight.sim.app import make_app
from preflight.wire.client import Client
from preflight.wire.reply import Reply
from preflight.wire.tape import Tape, TapeDeck
from tests.live.servers import free_port

REQUEST = {"messages": [{"role": "user", "content": "Count from 1 to 5"}], "stream": True}


def both_ways(url, **tier):
    async def ask():
        async with Client(Tier(base_url=url, **tier)) as client:
            tape = Tape(taped := Reply(REQUEST), client)
            await TapeDeck(client).record(tape, taped, orjson.dumps(REQUEST))
            tape.play()
            replies = [taped, await client.chat(REQUEST, 60)]
        return [(r.failure and r.failure.code, r.status, r.ok and r.content) for r in replies]

    return anyio.run(ask, backend_options={"use_uvloop": True})


@pytest.mark.parametrize(
    ("faults", "code"),
    [
        ([], None),
        (["resets"], "connection-lost"),
        (["stream-cut"], "stream-cut"),
        (["never-ends"], "reply-endless"),
        (["sends-html"], "stream-malformed"),
    ],
)
def test_a_fault_has_the_same_name_both_ways(faults, code, sim):
    taped, direct = both_ways(sim(*faults).url)
    assert (taped, taped[0]) == (direct, code)


def test_the_key_is_sent(sim, monkeypatch):
    monkeypatch.setenv("KEY", "sk-right")
    url = sim(api_key="sk-right").url
    assert both_ways(url, api_key_env="KEY")[0] == (None, 200, "1, 2, 3, 4, 5")
    assert both_ways(url)[0] == ("auth-rejected", 401, False)


def test_a_closed_port_is_unreachable():
    assert both_ways(f"127.0.0.1:{free_port()}") == [("unreachable", None, False)] * 2


def test_tls_is_verified_against_the_tiers_bundle(sim, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path("both.pem")
    config = uvicorn.Config(make_app(sim().engine), ssl_certfile="both.pem", log_level="critical")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"https://localhost:{listener.getsockname()[1]}"
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            assert both_ways(url, ca_bundle=bundle) == [(None, 200, "1, 2, 3, 4, 5")] * 2
            assert both_ways(url) == [("tls-failed", None, False)] * 2
        finally:
            server.should_exit = True
            thread.join()
