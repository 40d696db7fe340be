import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from preflight.errors import UsageError
from preflight.evidence.latency import Record
from preflight.measure.records import read_records, write_records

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
