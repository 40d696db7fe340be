"""A reply means the same through httpx and through the timed reader, deferred or not."""

import socket
import struct
import threading
from contextlib import ExitStack, suppress
from socketserver import ThreadingTCPServer

import anyio
import orjson
import pytest
import trustme
import uvicorn

from preflight.config.tier import Tier
from preflight.send.sender import Sender
from preflight.send.target import Target
from preflight.sim.app import make_app
from preflight.wire.client import Client
from preflight.wire.engines import UNKNOWN
from preflight.wire.request import Request
from preflight.wire.timed import TimedReader
from tests.live.servers import free_port

REQUEST = {"messages": [{"role": "user", "content": "Count from 1 to 5"}], "stream": True}
ANSWERED = (None, 200, "1, 2, 3, 4, 5")


def replies_every_way(url, **settings):
    async def ask():
        client = Client(tier := Tier(base_url=url, **settings))
        replies = [await client.send_within(client.prepare(Request(REQUEST)), 60)]
        for output_tokens in (0, 10**9):
            sender = Sender(Target(tier, client, UNKNOWN, "", []))
            reader, content = TimedReader(client, output_tokens), orjson.dumps(REQUEST)
            replies.append(client.prepare(Request(REQUEST)))
            await sender.send_timed(reader, replies[-1], content, 60)
            reader.read()
        return replies

    return anyio.run(ask, backend_options={"use_uvloop": True})


def outcome(url, **tier):
    replies = replies_every_way(url, **tier)
    (same,) = {(r.failure and r.failure.code, r.status, r.ok and r.content) for r in replies}
    return same


@pytest.fixture
def raw_server():
    """Reads a request and sends these bytes. With None, it resets the connection."""
    with ExitStack() as stack:

        def start(answer):
            def handle(connection, *_):
                received = connection.recv(65536)
                while received.startswith(b"POST") and not received.endswith(b"true}"):
                    received += connection.recv(65536)
                if answer is None:
                    connection.setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    )
                    connection.close()
                with suppress(OSError):
                    connection.sendall(answer or b"")

            server = stack.enter_context(ThreadingTCPServer(("127.0.0.1", 0), handle))
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return f"127.0.0.1:{server.server_address[1]}"

        yield start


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
def test_a_fault_of_the_serve(faults, code, sim):
    assert outcome(sim(*faults).url)[0] == code


@pytest.mark.parametrize(
    ("answer", "code", "status"),
    [
        (None, "connection-lost", None),
        (b"", "connection-lost", None),
        (b"SSH-2.0-OpenSSH_9.6\r\n\r\n", "connection-lost", None),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\ndata", "connection-lost", 200),
        (b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n", "connection-lost", 200),
        (b"HTTP/1.1 200 OK\r\nx: " + b"a" * 300_000, "connection-lost", None),
        (b"HTTP/1.0 502 Bad Gateway\r\nserver: \xff\r\n\r\ndown", "http-error", 502),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 429 \r\n\r\n", "rate-limited", 429),
    ],
    ids=["reset", "silent", "ssh", "short", "bad-chunk", "endless-head", "old", "continue"],
)
def test_a_fault_of_http(answer, code, status, raw_server):
    assert outcome(raw_server(answer)) == (code, status, False)


def test_the_key_is_sent(sim, monkeypatch):
    monkeypatch.setenv("KEY", "sk-right")
    url = sim(api_key="sk-right").url
    assert outcome(url, api_key_env="KEY") == ANSWERED
    assert outcome(url, headers={"Authorization": " Bearer sk-right "}) == ANSWERED
    assert outcome(url) == ("auth-rejected", 401, False)


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])
def test_a_closed_port_is_named_as_refusing(name):
    host = f"{name}:{free_port()}"
    failures = {reply.failure for reply in replies_every_way(host)}
    assert failures == {("unreachable", f"can't connect to {host}: connection refused")}


def test_https_to_a_plain_port_is_a_tls_failure(raw_server):
    assert outcome("https://" + raw_server(b"HTTP/1.1 400 \r\n\r\n"))[0] == "tls-failed"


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
            assert outcome(url, ca_bundle=bundle) == ANSWERED
            assert outcome(url) == ("tls-failed", None, False)
            assert "CERTIFICATE_VERIFY_FAILED" in replies_every_way(url)[0].failure.message
        finally:
            server.should_exit = True
            thread.join()
