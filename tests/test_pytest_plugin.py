"""The `serve` fixture, in a pytest of its own."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT, write_config

FIXTURE, WHOLE_GATE = re.findall(
    r"(?s)```python .*?\n(.*?)```", (ROOT / "docs/guides/ci.md").read_text()
)
OTHERS = """
import sys
import pytest

@pytest.mark.parametrize("word", ["a/b"])
class TestMore:
    async def test_in_a_class(self, serve, word, tmp_path):
        assert (await serve.chat("Say hello.")).text

@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_under_anyio(serve, anyio_backend):
    assert serve.model == "sim"

async def test_skips(serve):
    pytest.skip("not today")

async def test_asserts(serve):
    assert (await serve.chat("Say hello.")).text == "Goodbye"

def test_is_not_async(serve):
    pass
"""


def run_pytest(source, *options):
    Path("test_mine.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-rA", "-p", "no:hypothesispytest", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
def test_the_docs_examples_pass_on_a_healthy_serve(sim):
    write_config(sim().url, 'checks = ["smoke"]')
    code, said = run_pytest(FIXTURE + WHOLE_GATE, "--preflight-tier", "fast")
    assert (code, "2 passed" in said) == (0, True), said
    kept = json.loads(Path("evidence/_pytest/fast/preflight.json").read_text())
    assert (kept["checks"], kept["passed"]) == (["test_the_system_prompt_is_heeded"], True)


@pytest.mark.slow
def test_they_fail_with_the_cause_on_a_broken_one(sim):
    write_config(url := sim("special-token-leak").url, 'checks = ["smoke"]')
    code, said = run_pytest(FIXTURE + WHOLE_GATE, "--preflight-url", url)
    assert (code, "2 failed" in said) == (1, True), said
    fixture, whole = said.split("_ test_the_tier_is_fit _")
    for part in (fixture, whole):
        assert re.search(r"(?s)control-token-leak.*Seen: the content holds.*Fix: ", part)
    assert Path(re.search(r"Evidence: (.*)", fixture)[1]).exists()


@pytest.mark.slow
def test_other_kinds_of_test(sim):
    _, said = run_pytest(OTHERS, "--preflight-url", sim().url)
    assert "1 failed, 2 passed, 1 skipped, 1 error" in said, said
    assert "== 'Goodbye'" in said
    assert "`serve` is for an `async def` test" in said


@pytest.mark.slow
@pytest.mark.parametrize("line", ["pytest.fail('mine')", "json.loads('')"])
def test_a_failure_inside_a_library_names_the_line_of_the_test(line, sim):
    source = f"import json, pytest\nasync def test_it(serve):\n    {line}\n"
    code, _ = run_pytest(source, "--preflight-url", sim().url)
    [cause] = json.loads(Path("evidence/_pytest/adhoc/preflight.json").read_text())["causes"]
    assert code == 1
    assert "test_mine.py:3" in cause["finding"]["message"]


@pytest.mark.slow
def test_a_serve_that_is_not_there_fails_the_test():
    code, said = run_pytest(FIXTURE, "--preflight-url", "127.0.0.1:1")
    assert (code, "INCONCLUSIVE unreachable" in said) == (1, True)


def test_with_no_option_it_skips_and_imports_nothing():
    cheap = "def test_cheap():\n    import sys\n    assert 'httpx' not in sys.modules\n"
    code, said = run_pytest(FIXTURE + cheap)
    assert (code, "1 passed, 1 skipped" in said) == (0, True), said


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--preflight-tier", "--preflight-url"])
def test_two_serves_are_refused(option):
    code, said = run_pytest(FIXTURE, option, "a", option, "b")
    assert (code, "is given twice" in said) == (4, True)


UNCHECKED = """
import asyncio
import warnings
import pytest

async def greets(serve):
    assert (await serve.chat("Say hello.")).text

async def test_healthy(serve):
    await asyncio.gather(greets(serve), greets(serve))
    asyncio.create_task(greets(serve)).cancel()
    warnings.warn("a warning of its own")

async def test_forgets(serve):
    assert serve.chat("Say hello.")

async def test_forgets_the_second(serve):
    await greets(serve)
    reply = serve.chat("Say hello.")
    assert reply

@pytest.mark.filterwarnings("ignore")
async def test_forgets_its_helper(serve):
    await greets(serve)
    greets(serve)

async def test_forgets_to_gather(serve):
    assert asyncio.gather(serve.chat("Say hello."), greets(serve))

@pytest.mark.xfail
async def test_expects_a_fault_and_forgets(serve):
    assert serve.chat("Say hello.")
"""


@pytest.mark.slow
def test_a_test_that_forgets_await_fails(sim):
    _, said = run_pytest(UNCHECKED, "--preflight-url", sim().url)
    assert "5 failed, 1 passed, 1 warning" in said, said
    assert "PASSED test_mine.py::test_healthy" in said
    runs = [json.loads(path.read_text()) for path in Path().glob("evidence/*/*/2*/preflight.json")]
    causes = [{cause["finding"]["code"] for cause in run["causes"]} for run in runs]
    assert sorted(causes, key=len) == [set(), *[{"nothing-checked"}] * 5]
    assert "coroutine 'greets' was never awaited" in said


@pytest.mark.slow
def test_xfail_expects_a_fault_and_not_a_serve_that_is_down(sim):
    source = f"import pytest\n@pytest.mark.xfail\n{FIXTURE}"
    code, said = run_pytest(source, "--preflight-url", sim("special-token-leak").url)
    assert (code, "1 xfailed" in said) == (0, True), said
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{not_listening.getsockname()[1]}"
        code, said = run_pytest(source, "--preflight-url", url)
    assert (code, "INCONCLUSIVE unreachable" in said) == (1, True), said
