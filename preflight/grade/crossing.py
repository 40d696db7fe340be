"""Detect parts of one request, or of its reply, that appear in the reply to another."""

from collections.abc import Callable, Iterator

from ..wire.reply import Problem, Reply
from ..wire.untrusted import excerpt
from .rule import PLANTED_NUMBER

# No model can cause these, whatever it writes. Only what assembles or carries a stream can.
_MISPLACED_EVENTS = {
    *("event-order-wrong", "block-not-opened", "block-not-closed", "block-index-wrong"),
    *("delta-in-wrong-block", "stream-contradicts-itself"),
}


def interleaved_ids(reply: Reply) -> Iterator[Problem]:
    """Find a stream that leaves one reply's id for another's, and comes back to it.

    A retry changes the id for good, and some serves give each chunk or each choice its own.
    """
    ids, distinct = reply.chunk_ids, len(set(reply.chunk_ids))
    if reply.asked.choices == 1 and distinct < len(ids) and 2 * distinct <= len(reply.delta_times):
        seen = excerpt(", ".join(ids[:4]))
        yield Problem("streams-crossed", f"one stream has chunks of {distinct} replies: {seen}")


def foreign_values(reply: Reply, was_planted: Callable[[str], bool]) -> Iterator[Problem]:
    """Find a planted number, or a tool's name, that only another request carried."""
    said = " ".join([reply.content, reply.reasoning, *map(str, reply.calls)])
    misplaced = [defect.message for defect in reply.defects if defect.code in _MISPLACED_EVENTS]
    # A model may hit on another request's tool name by chance, so that alone shows nothing.
    names = [call.name for call in reply.calls if call.name and misplaced]
    for value in [*names, *PLANTED_NUMBER.findall(said)]:
        if value not in reply.sent_text and was_planted(value):
            seen = f"{value} was sent in another request"
            if misplaced:
                yield Problem("streams-crossed", f"{seen}, and {misplaced[0]}: {reply}")
            else:
                yield Problem("cross-request-leak", f"{seen}: {reply}")
            return
