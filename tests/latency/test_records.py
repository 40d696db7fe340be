import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from preflight.errors import UsageError
from preflight.evidence.latency import Record
from preflight.latency.records import read_records, write_records
from tests.conftest import ROOT

INPUTS = ROOT / "tests" / "inputs"
START = datetime(2026, 3, 4, 10, 0, 1, tzinfo=UTC).timestamp()
HEAD = "start,status,ttft_ms,itl_ms,prompt_tokens,cached_tokens"
SEMI = HEAD.replace(",", ";")
ROW = {"start": START, "status": "ok", "ttft_ms": 1234.5, "itl_ms": 2.5, "prompt_tokens": 12345}


def read(text, encoding="utf-8"):
    Path("log").write_bytes(text.encode(encoding))
    return read_records(Path("log"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROW) + "\r\n\r\n",
        json.dumps([ROW], indent=2),
        json.dumps({key.upper(): str(value) for key, value in ROW.items()}),
        json.dumps(ROW | {"start": START * 1000, "cached_tokens": float("nan")}),
        f"{HEAD}\n{START},ok,1234.5,2.5,12345,\n",
        f'{HEAD}\r2026-03-04T11:00:01+01:00, OK ,"1,234.5",2.5,"12,345",n/a\r',
        f'{HEAD}\n03/04/2026 10:00:01 AM,ok,"1234,5","2,5",12345\n',
        f"Journée\n\n{SEMI.upper()};\n\n2026-03-04 10:00:01;ok;1.234,5;2,5;12.345;;\n;;;;\n",
        f"{HEAD}\n46085.4166782407,OK.,1234.5,2.5,12345,\n",
        "# exported\n" + json.dumps(ROW),
        f"sep=;\n{SEMI}\n4 Mar 2026 10:00:01;ok;1 234,5;2,5;12 345;\n",
        f"Start\tStatus\tTTFT (ms)\tITL (ms)\tPrompt Tokens\n{START}\tok\t1234.5\t2.5\t12345",
    ],
)
def test_a_file_reads_the_same_however_it_was_exported(text, encoding):
    records = read(text, encoding)
    seen = [records.start, records.failed, records.ttft_ms, records.itl_ms, records.prompt_tokens]
    assert np.concatenate(seen).tolist() == [START, 0, 1234.5, 2.5, 12345]
    assert np.isnan(records.cached_tokens).all()


@pytest.mark.parametrize(
    "days", [("31.03.2026", "01.04.2026"), ("03/31/2026", "04/01/2026"), ("01/04/26", "02/04/26")]
)
def test_day_and_month_are_told_apart_by_the_whole_file(days):
    records = read(f"{HEAD}\n{days[0]} 23:59:00,ok,1\n{days[1]} 00:01:00,ok,1\n")
    assert np.diff(records.start).tolist() == [120]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no records"),
        (f"{HEAD}\n1,,5", "line 2: status is empty"),
        ("start,status\n1,ok", "lacks the columns ttft_ms"),
        (f"{HEAD}\n1,ok,fast", "line 2: ttft_ms is 'fast'"),
        (f"{HEAD}\n1,ok,-3", "line 2: ttft_ms is '-3'"),
        (f"{HEAD}\n1,ok,1,5,2,5,100,0", "line 2: it has more cells than the header"),
        (f"{HEAD}\n1.79E+09,ok,1", "a spreadsheet has rounded"),
        (f"{HEAD}\nyesterday,ok,1", "line 2: start is 'yesterday'"),
        (json.dumps(ROW) + '\n{"start": 1, "sta', "line 2: it is not one whole JSON object"),
        ('{"start": 1, "status": "ok", "ttft": 3}', "line 1: it has no ttft_ms"),
        ('{"completed": 3, "mean_ttft_ms": 4}', "--save-detailed"),
        ("PK\x03\x04", "export it as CSV"),
    ],
)
def test_a_bad_file_names_its_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)


def test_vllm_bench_results_are_read_in_milliseconds_with_their_failures():
    arrays = {
        "start_times": [5.0, 6.0],
        "ttfts": [0.2, 0.0],
        "itls": [[0.01, 0.05], []],
        "errors": ["", "Traceback"],
        "input_lens": [100, 100],
        "output_lens": [4, 0],
    }
    records = read(json.dumps(arrays))
    assert records.failed.tolist() == [0, 1]
    assert [records.known(name).tolist() for name in ("ttft_ms", "itl_ms", "stall_ms")] == [
        [200],
        [20],
        [50],
    ]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_what_is_written_reads_back(name):
    written = [
        Record(**ROW, gaps_ms=[1.5, 3.5] * 20_000),
        Record(start=START + 1, status="timeout"),
    ]
    write_records(Path(name), written)
    records = read_records(Path(name))
    assert (records.failed.tolist(), records.known("stall_ms").tolist()) == ([0, 1], [3.5])


@pytest.mark.parametrize("name", ["guidellm-a.json", "aiperf-a.jsonl", "litellm-spend-a.json"])
def test_other_tools_results_are_read(name):
    records = read_records(INPUTS / name)
    first = [getattr(records, each)[0] for each in ("ttft_ms", "itl_ms", "output_tokens")]
    assert first == pytest.approx([92.7, 20.69, 4], abs=0.8)
    assert (len(records), records.start[0], records.request_rate) == (40, 1_700_000_000, 2)


@pytest.mark.parametrize(
    ("name", "count"), [("guidellm-0.8.1.json", 3), ("aiperf-0.13.0.jsonl", 2)]
)
def test_files_that_the_tools_really_wrote(name, count):
    """Against `sim --ttft-ms 60 --itl-ms 5`. One of aiperf's three rows is a warm-up."""
    records = read_records(INPUTS / name)
    assert (len(records), records.errors, set(records.output_tokens)) == (count, 0, {8})
    assert (records.ttft_ms > 60).all()
    assert records.itl_ms == pytest.approx(5, abs=2)


def test_aiperfs_unit_is_read():
    text = (INPUTS / "aiperf-a.jsonl").read_text().replace('92.7,"unit":"ms"', '0.5,"unit":"sec"')
    assert read(text).ttft_ms[0] == 500


def test_a_spend_log_reads_the_same_as_csv_and_as_a_page_of_the_api():
    rows = json.loads((INPUTS / "litellm-spend-a.json").read_text())
    table = "\n".join(",".join(map(str, row)) for row in [rows[0], *map(dict.values, rows)])
    ttfts = read_records(INPUTS / "litellm-spend-a.json").ttft_ms.tolist()
    assert (
        read(table).ttft_ms.tolist() == read(json.dumps({"data": rows})).ttft_ms.tolist() == ttfts
    )
    assert read(table.upper()).ttft_ms.tolist() == ttfts


def test_a_spend_log_has_no_ttft_for_what_was_unstreamed_or_cached_and_one_route():
    row = json.loads((INPUTS / "litellm-spend-a.json").read_text())[0]
    rows = [row | {"completionStartTime": row["endTime"]}, row | {"cache_hit": "True"}]
    assert np.isnan(read(json.dumps(rows)).ttft_ms).tolist() == [True]
    with pytest.raises(UsageError, match="record 2: it mixes the routes 'fast' and 'big'"):
        read(json.dumps([row, row | {"model_group": "big"}]))


def test_a_file_of_two_runs_is_refused():
    with pytest.raises(UsageError, match="it holds two runs"):
        read_records(INPUTS / "sglang-bench-two-runs.jsonl")


def test_no_start_is_invented(cli):
    control, canary = (INPUTS / f"vllm-bench-no-starts-{arm}.json" for arm in "ab")
    words = ["canary", "--control", control, "--canary", canary, "--json"]
    rate = cli(*words).json["confounds"][0]
    assert (rate["control"], rate["canary"]) == (2, 0.5)
    assert "no start times" in cli(*words, "--skip-warmup", 5).err
    assert "no start times" in cli("bench", "--base-url", "x", "--replay", control, "--dry-run").err


def test_dates_that_read_both_ways_are_not_guessed(cli):
    one_day = read(f"{HEAD}\n03/04/2025 10:00:00,ok,1\n03/04/2025 10:00:02,ok,1\n")
    assert (one_day.request_rate, one_day.measured_at) == (0.5, None)
    days = read(f"{HEAD}\n01/02/2025 10:00:00,ok,1\n02/02/2025 10:00:00,ok,1\n")
    assert (len(days), days.request_rate) == (2, None)
    words = ["canary", "--control", "log", "--canary", "log", "--json"]
    assert "dates-ambiguous" in cli(*words).codes
    assert "day/month or month/day" in cli(*words, "--skip-warmup", 5).err


def test_a_decimal_comma_far_down_a_file_settles_the_cells_above_it():
    rows = [f'{START},ok,"1,234"'] * 1500
    assert set(read("\n".join([HEAD, *rows])).ttft_ms) == {1234}
    assert set(read("\n".join([HEAD, *rows, f'{START},ok,"2,5"'])).ttft_ms) == {1.234, 2.5}


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!"])
def test_a_row_that_begins_with_a_spreadsheets_error_is_no_comment(error):
    comments = f"# a note, with a comma\n#{START},ok,1"
    with pytest.raises(UsageError, match="line 4: start is '#"):
        read(f"{HEAD}\n{comments}\n{error},timeout,\n{START},ok,1\n")
    assert read(f"id,{HEAD}\n{comments}\n{error},{START},timeout,\n").errors == 1
