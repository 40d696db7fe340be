"""One test, run as the only check of a gate."""

import asyncio
import gc
import inspect
import io
import re
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import pytest

from .api.gate import run_as_check
from .errors import UsageError, innermost
from .gate.serve import Serve, SkipCheck, parts_of
from .report.terminal import Terminal
from .report.views import show_view

Test = Callable[..., Awaitable[None]]
_NEVER_AWAITED = r"coroutine .* was never awaited"


def gated(
    item: pytest.Item, test: Test, options: Mapping[str, str], not_checked: pytest.StashKey[bool]
) -> Test:
    """Wrap the test in a gate. It stashes under `not_checked` whether the run proved nothing."""

    @wraps(test)
    async def run(**arguments: Any) -> None:
        __tracebackhide__ = True
        raised: list[BaseException] = []

        @wraps(test)
        async def as_check(serve: Serve) -> None:
            parts_of(serve)[1].has_graded = True  # Plain asserts grade too.
            try:
                with _requiring_awaits(serve), _requiring_finished_tasks(serve, item.path):
                    await test(**arguments | {"serve": serve})
            except (pytest.skip.Exception, pytest.xfail.Exception) as error:
                raised.append(error)
                serve.skip(str(error))
            except pytest.fail.Exception as error:
                raised.append(error)
                raise AssertionError(str(error)).with_traceback(error.__traceback__) from None
            except Exception as error:
                raised.append(innermost(error))
                raise

        name = re.sub(r"[^\w-]+", "-", item.name, flags=re.ASCII).strip("-")[:80]
        try:
            evidence, path = await run_as_check(name, as_check, **_settings(item, options))
        except UsageError as error:
            item.stash[not_checked] = True
            told = re.sub("`(tier|model|config)`", r"--preflight-\1", str(error))
            raise pytest.fail.Exception(f"preflight: {told}", pytrace=False) from None
        show_view(Terminal(text := io.StringIO()), evidence, tables=False)
        explained = f"{text.getvalue()}Evidence: {path}"
        item.user_properties.append(("preflight_evidence", str(path)))

        gave_up = raised and isinstance(raised[0], pytest.xfail.Exception)
        item.stash[not_checked] = evidence.verdict == "inconclusive" and not gave_up
        is_skip = raised and isinstance(raised[0], SkipCheck | pytest.skip.Exception)
        if is_skip and not evidence.causes:
            pytest.skip(str(raised[0]))
        if raised and not is_skip:
            raised[0].add_note(explained)
            raise raised[0]
        if not evidence.passed:
            pytest.fail(explained, pytrace=False)

    return run


@contextmanager
def _requiring_awaits(serve: Serve) -> Iterator[None]:
    """Report each coroutine that the test made and dropped. Python only warns of those."""
    gc.collect()  # Those that earlier tests left are not this one's.
    show = warnings.showwarning

    def report(message: Warning | str, *details: Any) -> None:
        if not re.match(_NEVER_AWAITED, str(message)):
            return show(message, *details)
        seen = str(message).partition("\n")[0]
        return serve.report("nothing-checked", seen, fix="Put `await` before the call.")

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _NEVER_AWAITED, RuntimeWarning)
        warnings.showwarning = report  # type: ignore[assignment]
        yield
        gc.collect()


@contextmanager
def _requiring_finished_tasks(serve: Serve, test_file: Path) -> Iterator[None]:
    """Report each task that the test started and left, as `asyncio.gather` with no `await` does."""
    earlier = asyncio.all_tasks()
    yield
    for task in asyncio.all_tasks() - earlier:
        coroutine = task.get_coro()
        if task.cancelling() or not inspect.iscoroutine(coroutine):
            continue
        if Path(coroutine.cr_code.co_filename) in (test_file, Path(inspect.getfile(Serve))):
            task.cancel()
            seen = f"the task '{coroutine.__qualname__}' was never awaited"
            serve.report("nothing-checked", seen, fix="Await the task, or cancel it.")


def _settings(item: pytest.Item, options: Mapping[str, str]) -> dict[str, Any]:
    # Tests may change the working directory.
    started_in = item.config.invocation_params.dir
    config = started_in / options.get("config", "preflight.toml")
    has_config = "config" in options or config.exists()
    folder: Path | None = None if has_config else started_in / "evidence"
    given = {"base_url": options.get("url"), "model": options.get("model")}
    return {key: value for key, value in given.items() if value} | {
        "tier": options.get("tier"),
        "config": config if has_config else None,
        "evidence_dir": started_in / options["evidence-dir"]
        if "evidence-dir" in options
        else folder,
    }
