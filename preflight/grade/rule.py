"""The definition of a rule that grades a reply."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..wire.reply import Problem, Reply

Find = Callable[[Reply], Iterable[Problem]]

# Our prompts carry numbers of this form, so that a reply shows which request it belongs to.
# The pattern starts with a digit, and not with the look-behind, since that is far quicker to find.
PLANTED_NUMBER = re.compile(r"\d(?<!\d\d)\d{5}(?!\d)")


@dataclass(frozen=True)
class Rule:
    """A pure function of a reply, which also carries its request as `asked`."""

    find: Find
    # This is true if a user's request could ask for what the rule finds. Our prompts never do.
    needs_our_prompts: bool = False
    # This is false for a rule about the whole reply, such as its usage, where `n` is over 1.
    per_choice: bool = True
