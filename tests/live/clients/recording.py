"""Record a real client's session with the simulator, whose model follows a script."""

import json
from pathlib import Path
from unittest.mock import patch

from PIL import Image

from preflight.agents.derive import derive_profile
from preflight.agents.profiles import TITLES
from preflight.sim import model
from preflight.sim.app import make_app
from preflight.sim.engine import SimEngine
from preflight.sim.exchange import Call
from preflight.sim.server import listening
from preflight.sim.settings import SimSettings
from tests.proxies import intercepting

from .programs import reading, run_client

# The files that the model reads in each turn. With none, it answers.
_TURNS = [["a.txt"], ["b.txt", "c.txt"], ["absent.txt"], ["d.png"], ["e.txt"], [], ["f.txt"]]
# These calls make a client send a request of another kind.
_LAST_CALLS = {
    "claude-code": [
        [("ToolSearch", {"query": "select:WebSearch"})],
        [("WebSearch", {"query": "the notes"})],
    ]
}
_PROMPTS = ["Please read the notes.", "Please read the last note."]


def record(client, folder):
    """Return the path of a capture, with one request a line."""
    (work := folder / "work").mkdir(parents=True)
    for name in "abcef":
        (work / f"{name}.txt").write_text(f"This is note {name}.\n")
    Image.new("RGB", (64, 64), "teal").save(work / "d.png")
    turns, rows = iter([*_TURNS, *_LAST_CALLS.get(client, []), []]), []

    def answer(exchange):
        exchange.reasoning = f"This is thought {exchange.number}."
        for index, step in enumerate(next(turns, []) if exchange.tools else []):
            call = reading(client, work / step) if isinstance(step, str) else step
            exchange.calls.append(Call(*call, f"call_{exchange.number}_{index}"))
        exchange.finish = "tool_calls" if exchange.calls else "stop"
        # Only some calls have words beside them, since clients spell an empty content differently.
        exchange.content = "I have read them." if len(exchange.calls) != 1 else ""

    async def keep(scope, body):
        path = "?".join(filter(None, [scope["path"], scope["query_string"].decode()]))
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        rows.append(json.dumps({"path": path, "headers": headers, "body": body}) + "\n")

    app = intercepting(keep)(make_app(SimEngine(SimSettings(context=131072, thinks=True))))
    with patch.object(model, "answer", answer), listening(app) as url:
        ending = run_client(client, url, "sim", work, _PROMPTS)
    (capture := Path(folder, f"{client}.jsonl")).write_text("".join(rows))
    assert (ending.exit, next(turns, None)) == (0, None), ending
    return capture


def recorded_profile(client, folder):
    return derive_profile(record(client, folder), TITLES[client])
