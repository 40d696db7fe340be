"""pytest's hooks. Every test run loads this module, so it imports the rest only for `serve`."""

import inspect
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import pytest

_OPTIONS = {
    "tier": "a tier of preflight.toml, for tests that take `serve`",
    "url": "a serve's URL, for tests that take `serve`",
    "model": "default: the only one that the serve lists",
    "config": "default: preflight.toml",
    "evidence-dir": "default: evidence, beside the config",
}
_TAKES_SERVE = pytest.StashKey[bool]()
# True for a test whose run could not start, or was inconclusive.
_NOT_CHECKED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("preflight")
    for name, purpose in _OPTIONS.items():
        group.addoption(f"--preflight-{name}", action="append", default=[], help=purpose)


def pytest_configure(config: pytest.Config) -> None:
    for name in _OPTIONS:
        if len(set(config.getoption(f"--preflight-{name}"))) > 1:
            raise pytest.UsageError(f"--preflight-{name} is given twice, and it takes one")


class _ServePlaceholder:
    """Other fixtures get this, because the serve is found only when the test starts."""

    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"`serve.{name}` can be used only in the body of an async test")


@pytest.fixture
def serve(request: pytest.FixtureRequest) -> Iterator[object]:
    """Provide the serve that --preflight-tier or --preflight-url names, as a check gets it."""
    given = {name: request.config.getoption(f"--preflight-{name}") for name in _OPTIONS}
    options = {name: values[0] for name, values in given.items() if values}
    if not options.keys() & {"tier", "url"}:
        pytest.skip("it needs --preflight-tier or --preflight-url")
    item, test = request.node, request.node.obj
    if not inspect.iscoroutinefunction(test) or "serve" not in inspect.signature(test).parameters:
        pytest.fail("`serve` is for an `async def` test that takes it itself", pytrace=False)
    from .pytest_gate import gated

    item.obj, item.stash[_TAKES_SERVE] = gated(item, test, options, _NOT_CHECKED), True
    yield _ServePlaceholder()
    item.obj = test


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Run the test, where no plugin for async tests has."""
    if _TAKES_SERVE not in pyfuncitem.stash or not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    import anyio

    wanted = inspect.signature(pyfuncitem.obj).parameters
    arguments = {name: value for name, value in pyfuncitem.funcargs.items() if name in wanted}
    anyio.run(partial(pyfuncitem.obj, **arguments))
    return True


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Fail an `xfail` test whose run checked nothing, since that shows no fault of the serve."""
    report = (yield).get_result()
    if item.stash.get(_NOT_CHECKED, False) and report.skipped and hasattr(report, "wasxfail"):
        report.outcome = "failed"
        del report.wasxfail
