"""Known faults: what a waiver covers, how it is limited, and when it is reported as stale."""

from pathlib import Path

import pytest

from tests.conftest import write_config
from tests.replicas.conftest import listing

SMALL = "needle_ctx = 1024\ntool_batch = 2\nshared_prefix_tokens = 100\n"


@pytest.mark.parametrize(
    ("fault", "checks", "cause"),
    [
        ("tool-markup-leak", "tools", "tool-markup-leak"),
        ("think-in-content", "smoke,json", "think-tag-leak"),
        ("tools-dropped", "tools", "tools-not-in-prompt"),
        ("nan-exclamations", "smoke,needle", "repetition"),
    ],
)
def test_a_waived_cause_covers_its_symptoms(fault, checks, cause, sim, gate):
    serve = sim(fault)
    [found] = gate(serve, checks, tier=SMALL).json["causes"]
    assert (found["finding"]["code"], bool(found["symptoms"])) == (cause, True)
    outcome = gate(serve, checks, tier=f'{SMALL}waive.{cause} = "known"')
    assert (outcome.exit, outcome.causes) == (0, [])
    assert f"a symptom of {cause}: known" in {found["waived"] for found in outcome.findings}


def test_a_waived_cause_does_not_cover_replies_that_do_not_show_it(sim, gate):
    waiver = 'waive.think-tag-leak = "we never stream"'
    assert gate(sim("think-leak-stream-only"), "json", tier=waiver).exit == 0
    outcome = gate(sim("think-leak-stream-only", "schema-ignored"), "json", tier=waiver)
    assert (outcome.exit, outcome.causes) == (1, ["schema-ignored"])


@pytest.mark.slow
def test_a_waiver_for_one_check_hides_nothing_in_another(sim, gate):
    waiver = 'waive."forms/schema-ignored" = "no client sends a bare json_object"'
    assert gate(sim("json-object-ignored"), "json,forms", tier=waiver).exit == 0
    outcome = gate(sim("schema-ignored"), "json", tier=waiver)
    assert (outcome.exit, outcome.causes) == (1, ["schema-ignored"])


def test_a_waiver_for_one_replica_hides_nothing_on_another(sim, gate):
    first, second = sim(), sim("schema-ignored")
    waiver = f'waive.schema-ignored = {{ reason = "old", replica = "{second.url}" }}\n'
    assert gate(first, "json", tier=waiver + listing(second)).exit == 0
    first.settings.faults = ("schema-ignored",)
    [cause] = gate(first, "json", tier=waiver + listing(second)).json["causes"]
    assert (cause["finding"]["code"], cause["replicas"]) == ("schema-ignored", [first.url])


def test_a_waiver_ends_on_its_date_and_so_does_evidence_that_used_it(sim, gate, cli):
    serve = sim("schema-ignored")
    tier = 'checks = ["json"]\nwaive.schema-ignored = {{ reason = "old", until = {} }}'.format
    assert gate(serve, tier=tier("2999-01-01")).exit == cli("verify", "--allow-simulated").exit == 0
    write_config(serve.url, tier("2020-01-01"))
    assert cli("verify", "--allow-simulated", "--json").codes == {"evidence-weaker"}
    outcome = gate(serve, tier=tier('"2020-01-01"'))
    assert (outcome.exit, outcome.codes) == (1, {"schema-ignored", "waiver-expired"})


def test_evidence_from_a_wider_waiver_does_not_vouch_for_a_narrower_one(sim, gate, cli):
    serve = sim()
    wide, narrow = (f'checks = ["json"]\nwaive."{key}no-stop" = "x"' for key in ("", "json/"))
    for then, now, codes in [(wide, narrow, {"evidence-weaker"}), (narrow, wide, set())]:
        gate(serve, tier=then)
        write_config(serve.url, now)
        assert cli("verify", "--allow-simulated", "--json").codes == codes


def test_a_waived_row_reads_as_waived_in_every_report(sim, cli):
    write_config(sim("schema-ignored").url, 'nightly_checks = ["json"]\nwaive.schema-ignored = "x"')
    reports = ["--markdown", "r.md", "--junit", "r.xml", "--textfile", "r.prom"]
    for command in (["--tier", "fast", "--checks", "json"], ["nightly"]):
        outcome = cli(*command, *reports)
        assert (outcome.exit, "json  WAIVED" in outcome.out.replace("   ", "  ")) == (0, True)
        assert "| json | WAIVED |" in Path("r.md").read_text()
        assert "<skipped" in Path("r.xml").read_text()
        assert 'preflight_check_waived{check="json"' in Path("r.prom").read_text()


@pytest.mark.slow
def test_a_waiver_is_reported_once_a_run_shows_that_it_is_not_needed(sim, gate, cli):
    serve = sim("schema-ignored")
    tier = 'checks = ["smoke", "json"]\nwaive.schema-ignored = "x"\nwaive."forms/no-stop" = "y"'
    assert gate(serve, tier=tier).codes == {"schema-ignored"}
    serve.settings.faults = ()
    assert gate(serve, "smoke", tier=tier).codes == set()
    outcome = gate(serve, tier=tier)
    assert (outcome.exit, [found["code"] for found in outcome.findings]) == (0, ["waiver-unused"])
    assert "schema-ignored is waived, and was not found" in cli("nightly", "--allow-busy").out


def test_the_narrowest_waivers_for_a_run_make_it_pass(sim, gate, cli):
    first, second = sim("schema-ignored"), sim("schema-ignored", "tool-markup-leak")
    tier = SMALL + listing(second)
    failed = gate(first, "json,tools", tier=tier)
    printed = cli("waivers").out
    assert printed == cli("waivers", f"evidence/fast/{failed.json['run_id']}").out
    reason = f'"known since {failed.json["started_at"][:10]}"'
    assert printed.splitlines()[1:] == [
        f'waive."json/schema-ignored" = {reason}',
        f'waive."tools/tool-markup-leak" = {{ reason = {reason}, replica = ["{second.url}"] }}',
    ]
    assert gate(first, "json,tools", tier=tier + printed).exit == 0


@pytest.mark.slow
def test_narrowed_waivers_keep_their_dates_and_outlast_a_run_of_one_replica(sim, gate, cli):
    first, second = sim(), sim("schema-ignored", "tool-markup-leak")
    tier = SMALL + listing(second) + 'waive.schema-ignored = { reason = "r", until = 2999-01-01 }'
    assert gate(first, "json,tools", tier=tier).exit == 1
    assert cli("--checks", "json,tools", "--replica", first.url).exit == 0
    lines = sorted(cli("waivers").out.splitlines()[1:])
    terms = f'reason = "r", replica = ["{second.url}"], until = 2999-01-01'
    assert lines[0] == f'waive."json/schema-ignored" = {{ {terms} }}'
    assert lines[1].startswith('waive."tools/tool-markup-leak"')
    failed = cli("--checks", "json,tools", "--replica", second.url)
    assert f"the simulator at {second.url}" in failed.out


def test_what_cannot_be_waived_is_said(sim, gate, cli):
    gate(sim(api_key="a-key"), "json")
    assert cli("waivers").out == "# auth-rejected can't be waived.\n"


@pytest.mark.parametrize(
    ("waiver", "message"),
    [
        ('"jsn/no-stop" = "x"', "waive: no check is named 'jsn'; did you mean 'json'"),
        ('"json@chats/no-stop" = "x"', "waive: no API is named 'chats'"),
        ('"json/left-out" = "x"', "left-out can't be waived"),
        ("no-stop = true", "waive.no-stop: expected a reason in quotes"),
        ("no-stop = { until = 2999-01-01 }", "waive.no-stop.reason: this key is required"),
        ('no-stop = { reason = "x", untill = 1 }', "unknown key 'untill'; did you mean 'until'"),
        ('no-stop = { reason = "x", until = "1/6/2027" }', "waive.no-stop.until: "),
        ('no-stop = { reason = "x", replica = [] }', "waive.no-stop.replica: "),
    ],
)
def test_a_bad_waiver_is_refused(waiver, message, sim, gate):
    outcome = gate(sim(), tier=f"waive.{waiver}")
    assert (outcome.exit, message in outcome.err) == (2, True), outcome.err
