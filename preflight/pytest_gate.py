"""One test, run as the only check of a gate."""

import io
import re
from collections.abc import Awaitable, Callable, Mapping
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


def gated(item: pytest.Item, test: Test, options: Mapping[str, str]) -> Test:
    @wraps(test)
    async def run(**arguments: Any) -> None:
        __tracebackhide__ = True
        raised: list[BaseException] = []

        @wraps(test)
        async def as_check(serve: Serve) -> None:
            parts_of(serve)[1].has_graded = True  # Plain asserts grade too.
            try:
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
            told = re.sub("`(tier|model|config)`", r"--preflight-\1", str(error))
            raise pytest.fail.Exception(f"preflight: {told}", pytrace=False) from None
        show_view(Terminal(text := io.StringIO()), evidence, tables=False)
        explained = f"{text.getvalue()}Evidence: {path}"
        item.user_properties.append(("preflight_evidence", str(path)))

        is_skip = raised and isinstance(raised[0], SkipCheck | pytest.skip.Exception)
        if is_skip and not evidence.causes:
            pytest.skip(str(raised[0]))
        if raised and not is_skip:
            raised[0].add_note(explained)
            raise raised[0]
        if not evidence.passed:
            pytest.fail(explained, pytrace=False)

    return run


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
