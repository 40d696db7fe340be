"""A server too cheap to be the bottleneck, of known timing: TTFT 200 ms, 50 chunks a second."""

import asyncio
import re

import orjson
import uvloop

TTFT_S, GAP_S = 0.2, 0.02
HEAD = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: %s\r\n\r\n"
CHUNK = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "metronome"}


def event(**fields):
    return b"data: " + orjson.dumps(CHUNK | fields) + b"\n\n"


TOKENS = [
    event(choices=[{"index": 0, "delta": {"content": f" {count}"}, "finish_reason": None}])
    for count in range(1000)
]
FINISH = event(choices=[{"index": 0, "delta": {"role": "assistant"}, "finish_reason": "length"}])


class Metronome(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if ended and len(body) >= (int(length[1]) if length else 0):
            self.answer(orjson.loads(body) if b"/chat/completions" in head else None)

    def answer(self, request):
        if request is None:
            return self.send_whole({"data": [{"id": "metronome"}]})
        count = request.get("max_tokens") or request.get("max_completion_tokens") or 16
        prompt = len(orjson.dumps(request["messages"])) // 4
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": count,
            "total_tokens": prompt + count,
        }
        if not request.get("stream"):
            choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
            return self.send_whole({"choices": [choice], "usage": usage})
        self.transport.write(HEAD % b"text/event-stream")
        loop = asyncio.get_running_loop()
        loop.call_at(due := loop.time() + TTFT_S, self.tick, loop, due, count, usage)
        return None

    def send_whole(self, body):
        self.transport.write(HEAD % b"application/json" + orjson.dumps(body))
        self.transport.close()

    def tick(self, loop, due, left, usage):
        if self.transport.is_closing():
            return
        self.transport.write(TOKENS[left % len(TOKENS)])
        if left > 1:
            loop.call_at(due + GAP_S, self.tick, loop, due + GAP_S, left - 1, usage)
        else:
            self.transport.write(FINISH + event(choices=[], usage=usage) + b"data: [DONE]\n\n")
            self.transport.close()


async def main():
    server = await asyncio.get_running_loop().create_server(Metronome, "127.0.0.1", 0, backlog=8192)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
