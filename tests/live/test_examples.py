"""Each deployment example passes the tool that exists for it, and its command is one of ours."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.cli import parsing
from tests.conftest import ROOT

from . import install

pytestmark = pytest.mark.live

EXAMPLES = ROOT / "examples"


def complaints(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stderr + done.stdout * bool(done.returncode)


def command_of(words):
    return parsing.command_of(words[1:])


def test_the_systemd_units():
    shutil.copytree(EXAMPLES / "systemd", "units")
    service = Path("units/preflight-nightly.service").resolve()
    text = service.read_text().replace("/opt/preflight/bin", str(Path(sys.executable).parent))
    service.write_text(text)
    assert complaints("systemd-analyze", "verify", service, service.with_suffix(".timer")) == (
        0,
        "",
    )
    assert command_of(text.replace("\\", "").partition("ExecStart=")[2].split()) == "nightly"


def test_the_github_workflow():
    workflow = EXAMPLES / "github/nightly.yml"
    assert complaints(install.program("actionlint"), workflow) == (0, "")
    step = yaml.safe_load(workflow.read_text())["jobs"]["nightly"]["steps"][1]
    assert command_of(shlex.split(step["run"])) == "nightly"


def test_the_alert_rules():
    assert complaints("promtool", "check", "rules", EXAMPLES / "alerts.yml")[0] == 0


def test_the_kubernetes_jobs():
    cron, argo = (
        yaml.safe_load((EXAMPLES / "kubernetes" / name).read_text())
        for name in ("cronjob.yaml", "argo-analysis.yaml")
    )
    job = {"apiVersion": "batch/v1", "kind": "Job", **argo["spec"]["metrics"][0]["provider"]["job"]}
    for manifest in (cron, job | {"metadata": argo["metadata"]}):
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    pods = [cron["spec"]["jobTemplate"]["spec"]["template"], job["spec"]["template"]]
    containers = [pod["spec"]["containers"][0] for pod in pods]
    assert [command_of(each["command"] + each["args"]) for each in containers] == ["nightly", "run"]
