"""Stored files of other versions. The earlier versions here are made up."""

import json
from pathlib import Path

import pytest

from preflight.errors import UsageError
from preflight.evidence import migrations
from preflight.evidence.kinds import read_any
from preflight.promote.journal import Journal
from tests.conftest import write_config

STORED = Path("stored.json")
JOURNAL = Path(".router.yaml.preflight/journal.json")
CHANGE = {"tier": "fast", "old": "a", "new": "b"}


def renaming(old, new):
    def migrate(table):
        table[new] = table.pop(old)
        return table

    return migrate


def as_version_0(table):
    table = renaming("tier", "serve_name")(table | {"schema_version": "serve-preflight/0"})
    if "tiers" in table:
        table["tiers"] = list(map(as_version_0, table["tiers"]))
    return table


def read_journal(table):
    JOURNAL.parent.mkdir()
    JOURNAL.write_text(json.dumps(table))
    journal = Journal(Path("router.yaml"))
    with journal.locked():
        return journal.state


@pytest.fixture
def version_0(monkeypatch):
    monkeypatch.setitem(migrations.RESULT_MIGRATIONS, 0, renaming("serve_name", "tier"))


@pytest.mark.parametrize("tiers", [["--tier", "fast"], ["--tier", "fast", "--tier", "other"]])
def test_an_earlier_result_reads_as_todays_and_is_left_as_it_was(tiers, version_0, sim, cli):
    url = sim().url
    write_config(url, rest=f'[tiers.other]\nbase_url = "{url}"')
    today = cli(*tiers, "--checks", "smoke", "--json").json
    STORED.write_text(earlier := json.dumps(as_version_0(today)))
    assert read_any(STORED).model_dump(mode="json") == today
    assert STORED.read_text() == earlier


def test_migrations_run_in_order_from_the_files_own_version(monkeypatch):
    monkeypatch.setattr(migrations, "SCHEMA_VERSION", "serve-preflight/4")
    steps = {3: renaming("c", "d"), 1: renaming("a", "b"), 2: renaming("b", "c")}
    monkeypatch.setattr(migrations, "RESULT_MIGRATIONS", steps)
    for version, key in enumerate("abcd", start=1):
        table = {"schema_version": f"serve-preflight/{version}", key: 7}
        assert migrations.migrate_result(table) == {"schema_version": "serve-preflight/4", "d": 7}


@pytest.mark.parametrize(
    ("version", "complaint"),
    [
        ("serve-preflight/2", "its format, 2, is newer"),
        ("serve-preflight/10", "its format, 10, is newer"),
        ("serve-preflight/0", "damaged: no release wrote its format, 0"),
        ("serve-preflight/one", "damaged: it has no schema_version"),
        ("serve-preflight/", "damaged: it has no schema_version"),
        ("another-tool/1", "damaged: it has no schema_version"),
        (None, "damaged: it has no schema_version"),
    ],
)
def test_a_newer_result_is_told_from_a_damaged_one(version, complaint, cli):
    STORED.write_text(json.dumps({"schema_version": version, "kind": "preflight"}))
    outcome = cli("report", STORED)
    assert outcome.exit == 2
    assert complaint in outcome.err


def test_an_earlier_result_that_lacks_a_key_is_damaged(version_0):
    STORED.write_text(json.dumps({"schema_version": "serve-preflight/0"}))
    with pytest.raises(UsageError, match=r"damaged: .* format 0: KeyError\('serve_name'\)"):
        read_any(STORED)


def test_an_earlier_journal_keeps_its_promotions(monkeypatch):
    monkeypatch.setitem(migrations.JOURNAL_MIGRATIONS, 0, renaming("done", "promotions"))
    state = read_journal({"format": 0, "done": [CHANGE]})
    assert (state.format, [change.new for change in state.promotions]) == (1, ["b"])


def test_a_newer_journal_is_refused_with_no_advice_to_delete_it():
    with pytest.raises(UsageError, match=r"is newer than this release reads; upgrade preflight$"):
        read_journal({"format": 2, "promotions": [CHANGE]})


@pytest.mark.parametrize("table", [[], {"format": 0}, {"format": "1"}, {"promotions": [{}]}])
def test_a_damaged_journal_is_refused(table):
    with pytest.raises(UsageError, match="is damaged"):
        read_journal(table)
