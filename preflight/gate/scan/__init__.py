"""The scan that every reply of every check passes."""

from collections.abc import Callable, Iterator

from ...prompts.plant import PLANTED_NUMBER
from ...wire.protocols import PROTOCOLS
from ...wire.reply import Problem, Reply
from .calls import scan_calls
from .protocol import scan_protocol
from .text import scan_text


def scan(reply: Reply, was_planted: Callable[[str], bool] = lambda _: False) -> list[Problem]:
    if reply.failure:
        return [reply.failure]
    protocol = PROTOCOLS[reply.api or "chat"]
    if not protocol.generates:
        return [*reply.defects]
    asked = reply.sent_text
    found = [
        *(each for choice in reply.choices for each in scan_text(choice, asked)),
        *(each for choice in reply.choices for each in scan_calls(choice, asked)),
        *scan_protocol(reply),
        *(each for choice in reply.choices for each in _foreign_values(choice, asked, was_planted)),
    ]
    # A reader tells a defect in its API's own words.
    told = protocol.natural | {each.code for each in reply.defects}
    return [*reply.defects, *(each for each in found if each.code not in told)]


def _foreign_values(
    reply: Reply, asked: str, was_planted: Callable[[str], bool]
) -> Iterator[Problem]:
    said = " ".join([reply.content, reply.reasoning, *map(str, reply.calls)])
    for number in PLANTED_NUMBER.findall(said):
        if was_planted(number) and number not in asked:
            yield Problem("cross-request-leak", f"{number} was sent in another request: {reply}")
            return
