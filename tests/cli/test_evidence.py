import errno
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import jsonschema
import pytest

from tests.conftest import PREFLIGHT, ROOT

SCHEMA = json.loads((ROOT / "evidence" / "schemas" / "preflight.schema.json").read_text())


def valid(path):
    document = json.loads(Path(path).read_text())
    jsonschema.validate(document, SCHEMA)
    return document


@pytest.mark.parametrize(("faults", "verdict"), [((), "pass"), (("resets",), "fail")])
def test_a_run_is_kept_in_its_folder_and_as_the_newest(faults, verdict, sim, gate):
    outcome = gate(sim(*faults), None, "--output", "out/copy.json")
    folder = Path("evidence/fast", outcome.json["run_id"])
    for path in (folder / "preflight.json", "evidence/fast/preflight.json", "out/copy.json"):
        assert valid(path) == outcome.json
    run = outcome.json
    assert (run["verdict"], run["passed"], run["simulated"]) == (verdict, verdict == "pass", True)
    assert (run["serve"]["version"], run["serve"]["context_limit"]) == ("0.1.0", 32768)
    for observation in run["observations"]:
        assert json.loads((folder / observation["request_file"]).read_text())["model"] == "sim"
        assert (folder / observation["reply_file"]).read_text()


def started_against(serve):
    process = subprocess.Popen([*PREFLIGHT, "--base-url", serve.url], stdout=subprocess.DEVNULL)
    while len(serve.requests) < 2:
        assert process.poll() is None
        time.sleep(0.01)
    return process


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_writes_evidence_that_does_not_pass(sent, code, sim):
    process = started_against(sim(ttft_ms=1000))
    process.send_signal(sent)
    assert process.wait() == code
    run = valid("evidence/adhoc/preflight.json")
    assert (run["verdict"], run["causes"][0]["finding"]["code"]) == ("inconclusive", "interrupted")
    assert len(run["observations"]) > 1


@pytest.mark.slow
def test_a_killed_run_leaves_a_whole_file_that_is_unfinished(sim):
    process = started_against(sim(ttft_ms=1000))
    process.kill()
    process.wait()
    [path] = Path("evidence").rglob("preflight.json")
    assert (valid(path)["finished_at"], valid(path)["passed"]) == (None, False)
    assert (path.parent / "requests" / "001-opening.json").exists()


@pytest.mark.slow
def test_two_runs_at_once_do_not_collide(sim):
    command = [*PREFLIGHT, "--base-url", sim(ttft_ms=100).url, "--checks", "smoke"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    runs = [valid(path) for path in Path("evidence/adhoc").glob("*/preflight.json")]
    assert len(runs) == 2
    assert valid("evidence/adhoc/preflight.json") in runs


def test_a_full_disk_keeps_the_old_file_and_never_exits_0(sim, gate, monkeypatch):
    before = gate(serve := sim(), "smoke").json
    sent, sync = len(serve.requests), os.fsync

    def fill_up(descriptor):
        if len(serve.requests) > sent:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fill_up)
    outcome = gate(serve, "smoke")
    assert (outcome.exit, "No space left" in outcome.err) == (3, True)
    assert valid("evidence/fast/preflight.json") == before
    assert not list(Path("evidence").rglob("*.tmp"))


@pytest.mark.parametrize("flag", ["--output", "--evidence-dir"])
def test_an_unwritable_output_is_refused_before_any_request(flag, sim, gate):
    Path("file").touch()
    outcome = gate(serve := sim(), "smoke", flag, "file/below")
    assert (outcome.exit, serve.requests) == (2, [])
    assert "can't write file/below" in outcome.err
