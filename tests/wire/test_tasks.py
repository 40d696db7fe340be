import anyio
import pytest

from preflight.send.tasks import gather, in_background


@pytest.mark.parametrize(("at_once", "peak"), [(None, 5), (2, 2)])
def test_gather_starts_everything_in_order_and_keeps_to_its_limit(at_once, peak):
    started, running, counts = [], set(), []

    async def work(number):
        started.append(number)
        running.add(number)
        counts.append(len(running))
        await anyio.lowlevel.checkpoint()
        running.remove(number)

    anyio.run(gather, map(work, range(5)), at_once)
    assert (started, running, max(counts)) == ([0, 1, 2, 3, 4], set(), peak)


def test_a_background_task_ends_with_its_block():
    events = []

    async def watch():
        try:
            await anyio.sleep_forever()
        finally:
            events.append("cancelled")

    async def main():
        async with in_background(watch):
            await anyio.wait_all_tasks_blocked()
            events.append("done")

    anyio.run(main)
    assert events == ["done", "cancelled"]
