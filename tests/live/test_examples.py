"""Each deployment example passes the tool that exists for it, and its command is one of ours."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from preflight import __version__
from preflight.config.file import load_config
from tests.cli import parsing
from tests.conftest import ROOT
from tests.watch.harness import SMOKE, until, watching, write_tier

from . import install
from .servers import prometheus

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


def commands_in(manifests):
    """Validate the manifests of Kubernetes's own kinds, and return our commands in their pods."""
    commands = []
    for manifest in manifests:
        if "." not in manifest["apiVersion"]:
            kubernetes_validate.validate(manifest, "1.33", strict=True)
        spec = manifest.get("spec", {})
        spec = spec.get("jobTemplate", {}).get("spec", spec)
        for container in spec.get("template", {}).get("spec", spec).get("containers", ()):
            if container["name"] == "preflight":
                commands.append(
                    command_of(container.get("command", ["preflight"]) + container["args"])
                )
    return commands


def test_the_kubernetes_manifests():
    names = ["cronjob", "readiness-sidecar", "argo-analysis", "flagger-canary"]
    text = "---\n".join((EXAMPLES / f"kubernetes/{name}.yaml").read_text() for name in names)
    assert commands_in(yaml.safe_load_all(text)) == ["nightly", "watch"]


@pytest.mark.parametrize(
    "values", ["image.tag=1", "secretName=keys,notifyEnv=HOOK,tokenEnv=TOKEN,watch.tiers={next}"]
)
def test_the_helm_chart(values):
    helm, config = install.program("helm"), EXAMPLES / "kubernetes/next.toml"
    flags = [ROOT / "deploy/helm", "--set-file", f"config={config}", "--set", values]
    assert complaints(helm, "lint", "--strict", *flags)[0] == 0
    manifests = [*yaml.safe_load_all(subprocess.check_output([helm, "template", "a", *flags]))]
    assert sorted(commands_in(manifests)) == ["nightly", "run", "watch"]
    [data] = [manifest["data"] for manifest in manifests if manifest["kind"] == "ConfigMap"]
    assert (data["preflight.toml"], len(load_config(config).tiers())) == (config.read_text(), 1)
    assert "--set-file config=" in complaints(helm, "template", ROOT / "deploy/helm")[1]


def test_the_chart_and_the_examples_name_this_version():
    paths = [ROOT / "Dockerfile", ROOT / "deploy/helm/Chart.yaml", *EXAMPLES.rglob("*.yaml")]
    named = re.findall(
        r"(?:preflight:|appVersion: )(\d+\.[\d.]+)", "".join(map(Path.read_text, paths))
    )
    assert set(named) == {__version__}


def test_the_compose_file():
    folder = EXAMPLES / "compose"
    compose = [install.program("docker-compose"), "-f", folder / "compose.yaml", "config"]
    services = yaml.safe_load(subprocess.check_output(compose))["services"]
    assert command_of(["preflight", *services["preflight"]["command"]]) == "watch"
    assert load_config(folder / "preflight.toml").tiers()
    assert complaints("promtool", "check", "config", folder / "prometheus.yml")[0] == 0


def test_the_github_action(sim):
    Path(".git").mkdir()
    for name, source in {
        ".preflight/action.yml": "action.yml",
        ".github/workflows/gate.yml": "examples/github/gate.yml",
    }.items():
        Path(name).parent.mkdir(parents=True)
        shutil.copy(ROOT / source, name)
    assert complaints(install.program("actionlint")) == (0, "")

    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    Path("preflight").symlink_to(sys.prefix)
    env = {"RUNNER_TEMP": os.getcwd(), "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}
    for faults, status, verdict in [((), 0, "pass"), (("nan-exclamations",), 1, "fail")]:
        args = f"--base-url {sim(*faults).url} --checks smoke --evidence-dir '$(a b)'"
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script], env=os.environ | env | {"ARGS": args}
        )
        outputs = dict(line.split("=") for line in Path("output").read_text().splitlines())
        assert (done.returncode, outputs["verdict"]) == (status, verdict)
        assert verdict.upper() in Path("summary").read_text()
    assert Path("$(a b)").is_dir()
    assert Path(outputs["reports"], "report.html").exists()


def test_prometheus_fires_the_alert_and_answers_the_dashboard(sim):
    write_tier([sim(), bad := sim("nan-exclamations")], SMOKE)
    with watching(every=0.5) as routes:
        job = {"job_name": "preflight", "static_configs": [{"targets": [routes.url.split("/")[2]]}]}
        with prometheus([job], rules=[EXAMPLES / "watch-alerts.yml"]) as address:

            def ask(path, **query):
                url = f"http://{address}/api/v1/{path}"
                return httpx.get(url, params=query, trust_env=False, timeout=60).json()["data"]

            [alert] = until(
                lambda: [a for a in ask("alerts")["alerts"] if a["state"] == "firing"], pause=0.5
            )
            assert (
                alert["annotations"]["summary"] == f"The tier fast fails with repetition. {bad.url}"
            )
            for panel in json.loads((EXAMPLES / "grafana.json").read_text())["panels"]:
                query = panel["targets"][0]["expr"].replace("$tier", ".*")
                until(lambda query=query: ask("query", query=query)["result"], pause=0.5)
