import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from preflight.evidence.kinds import KINDS
from tests.conftest import ROOT

from .hostile import make_evidence

ALL = ["--html", "r.html", "--junit", "r.xml", "--markdown", "r.md", "--textfile", "r.prom"]


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.names, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_what_a_serve_said_stays_text_in_every_format(sim, cli, monkeypatch):
    make_evidence(sim, cli, monkeypatch)
    assert cli("report", *ALL).exit == 0
    markdown = MarkdownIt("commonmark").enable("table").render(Path("r.md").read_text())
    for page in (Tags(Path("r.html").read_text()), Tags(markdown)):
        assert page.names.isdisjoint({"script", "img", "a", "link"})
        assert page.attributes.isdisjoint({"src", "href", "onerror"})
        assert "<script>document.title" in page.text
        assert "\x1b" not in page.text
    assert "h1" not in Tags(markdown).names
    assert "\x1b" not in cli("report").out

    failure = ElementTree.parse("r.xml").find(".//testcase[@name='smoke']/failure")
    assert "<script>" in failure.text
    families = text_string_to_metric_families(Path("r.prom").read_text())
    samples = {(s.name, s.labels["kind"]): s.value for family in families for s in family.samples}
    assert samples["preflight_passed", "nightly"] == 0
    assert samples["preflight_last_run_timestamp_seconds", "nightly"] > 1.7e9

    for path in Path("evidence/fast").glob("*.json"):
        schema = json.loads((ROOT / "evidence/schemas" / f"{path.stem}.schema.json").read_text())
        jsonschema.validate(json.loads(path.read_text()), schema)


RECORDED = sorted((ROOT / "evidence/recorded").glob("*/*/*.json"))


@pytest.mark.parametrize(
    "path", RECORDED, ids=lambda path: f"{path.parent.parent.name}-{path.stem}"
)
def test_recorded_real_results_open_and_junit_carries_their_verdict(path, cli):
    document = json.loads(path.read_text())
    assert document["kind"] in KINDS
    assert cli("report", path, *ALL).exit == 0
    found = ElementTree.parse("r.xml")
    assert bool(found.findall(".//failure") + found.findall(".//error")) != document["passed"]


def test_any_command_writes_the_reports_of_its_own_result(sim, gate):
    gate(sim("schema-ignored"), "smoke,json", *ALL)
    suite = ElementTree.parse("r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert "The request as sent" in Path("r.html").read_text()


def test_evidence_cannot_make_a_report_read_another_file(sim, gate, cli):
    run = gate(sim("schema-ignored"), "json").json
    Path("secret.txt").write_text("not for the report")
    for observation in run["observations"]:
        observation["reply_file"] = "../../../secret.txt"
    Path("evidence/fast/preflight.json").write_text(json.dumps(run))
    assert cli("report", "evidence/fast/preflight.json", "--html", "r.html").exit == 0
    assert "not for the report" not in Path("r.html").read_text()


def test_an_empty_folder_is_no_report(cli):
    outcome = cli("report", "--html", "r.html")
    assert (outcome.exit, "nothing to report" in outcome.err) == (2, True)


def test_an_old_grid_that_found_its_edge_does_not_fail_the_history(sim, gate, cli):
    gate(sim(slots=1), "smoke")
    assert cli("capacity", "--depths", "1k", "--concurrency", "2").exit == 1
    cli("report", *ALL)
    assert "<title>preflight: pass" in (page := Path("r.html").read_text())
    assert "sessions-queued" in page
    assert ElementTree.parse("r.xml").find(".//failure") is None


def test_the_page_renders_our_code_spans_and_leaves_a_models_backticks(sim, gate, cli):
    run = gate(sim("schema-ignored"), "json").json
    finding = run["causes"][0]["finding"]
    finding["fix"] = "Set `needle_ctx` <b>, as the tier's `a<b` says."
    finding["message"] = "the reply was 'run `ls` <i>'"
    Path("run.json").write_text(json.dumps(run))
    assert cli("report", "run.json", "--html", "r.html").exit == 0
    page = Path("r.html").read_text()
    assert "Set <code>needle_ctx</code> &lt;b&gt;, as the tier&#39;s <code>a&lt;b</code>" in page
    assert "run `ls` &lt;i&gt;" in page


def test_the_grid_of_nights_stands_above_the_detail(cli):
    cli("report", "--evidence-dir", ROOT / "evidence/recorded", "--html", "r.html")
    page = Path("r.html").read_text()
    assert page.index("<h2>Nights</h2>") == page.index("<h2>")
