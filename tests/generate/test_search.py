from functools import partial

import anyio

from preflight import bisect_length, shrink


def test_the_shrinker_keeps_what_the_failure_needs_and_tries_each_step_once():
    tried = []

    async def still_fails(word):
        tried.append(word)
        return {"b", "e"} <= set(word)

    def steps(word):
        return [(letter, word.replace(letter, "")) for letter in word]

    assert (anyio.run(shrink, "abcdef", steps, still_fails), len(tried)) == ("be", 6)


def bounds(works, ratio):
    async def ask(length):
        return works(length)

    return anyio.run(partial(bisect_length, 100, 100_000, ask, ratio=ratio))


def test_the_bisection_brackets_the_limit_or_stops_when_it_cannot_tell():
    low, high = bounds(lambda length: length <= 4096, 1.2)
    assert low <= 4096 < high <= 1.2 * low
    assert bounds(lambda length: length <= 4096, 1) == (4096, 4097)
    assert bounds(lambda length: None, 1.2) == (100, 100_000)
