"""Find what a router does to a client's session, with the serve itself as the control."""

from ..config.deployment import Router
from ..grade.rules import MAY_BE_SLIPS
from ..routers.proof import Attribution, RouteProof, through_router
from ..send.sample import Sample
from ..send.sender import Sender
from ..send.target import Target
from .caller import Caller
from .history import Loss, prove_dropped
from .script import Step
from .session import Session

BROKEN_BY_ROUTER = "client-broken-by-router"
_ROUNDS = 3


async def who_answers(direct: Target, router: Router, route: str) -> Attribution:
    """Say where the route leads. Before a promotion, that is another serve or none."""
    proof = RouteProof(direct, router)
    await proof.get_ready()
    if not (reply := await Sender(through_router(direct, router, route)).probe()).ok:
        return Attribution("elsewhere", f"a plain request gets {reply}")
    found = await proof.attribute(reply)
    # Counters that did not move can't tell a replica from a stranger.
    is_a_guess = found.to == "sibling" and not proof.names_backends
    return Attribution("unknown", found.how) if is_a_guess else found


async def find_dropped_turn(routed: Session) -> Loss | None:
    loss = await prove_dropped(routed, routed.played[-1], routed.script.codes)
    return loss and Loss(BROKEN_BY_ROUTER, loss.message, loss.replies)


async def find_spoiled_reply(routed: Session, direct: Caller, *, is_steady: bool) -> Loss | None:
    """Send the first turn both ways. A slip counts only if the model `is_steady`."""
    turn = routed.played[0]
    cap = direct.cap(direct.estimate(turn.sent))
    request = turn.sent | {"body": direct.capped(turn.sent["body"], cap)}
    for _ in range(_ROUNDS):
        through = await routed.caller.send(request)
        if not (fault := _fault_of(through, turn.step, is_steady=is_steady)):
            return None
        control = await direct.send(request)
        if _fault_of(control, turn.step, is_steady=True) or control.reply.ended_in_thought:
            return None
    seen = f"{fault}; the serve itself answers rightly, {_ROUNDS} times of {_ROUNDS}"
    return Loss(BROKEN_BY_ROUTER, seen, [through.reply, control.reply])


def _fault_of(sample: Sample, step: Step, *, is_steady: bool) -> str | None:
    reply = sample.reply
    if reply.ok and reply.ended_in_thought:
        return None
    for code, message in sample.faults:
        if is_steady or code not in MAY_BE_SLIPS:
            return message
    is_missed = is_steady and step.wanted and not step.is_done_by(reply)
    return f"a call was due, and {reply} came" if is_missed else None
