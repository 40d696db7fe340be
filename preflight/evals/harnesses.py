"""The per-sample logs of lm-evaluation-harness and Inspect, as scores."""

import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean

import zstandard
from msgspec.structs import replace

from ..errors import UsageError
from ..evidence.evals import Side, SuiteResult
from ..wire.request import Turn
from ..wire.untrusted import Json, as_count, as_dict, as_dicts, dumps, excerpt
from .lines import parsed, rows_in
from .samples import digest
from .scores import Row, Scores

_LOWER_IS_BETTER = re.compile(r"perplexity|bits_per_byte|brier|^(?:[wct]er|mse|mae)\b")
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0, "yes": 1, "no": 0, "true": 1, "false": 0}
_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")
_LARGEST_MEMBER = 256 * 2**20

# A sample's id, its row without a score, and its scores by name.
Scored = tuple[str, Row, Json]


def read_lm_eval(path: Path) -> Scores:
    return _collected(path, _lm_eval_samples(path))


def read_inspect(path: Path) -> Scores:
    """A .eval file, or a log in JSON."""
    try:
        if not zipfile.is_zipfile(path):
            if not isinstance(log := parsed(path.read_bytes()), dict):
                raise EOFError("it is cut short, or no log of Inspect")
            return _of_inspect(path, log, as_dicts(log.get("samples")))
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())
            header = _member(archive, "header.json") if "header.json" in names else {}
            samples = (name for name in names if re.fullmatch(r"(?s)samples/.*\.json", name))
            return _of_inspect(path, header, (_member(archive, name) for name in samples))
    except (
        *(zipfile.BadZipFile, zstandard.ZstdError, zlib.error, struct.error),
        *(EOFError, OSError, RuntimeError),
    ) as error:
        raise UsageError(f"{path}: damaged: {error}") from None


def _lm_eval_samples(path: Path) -> Iterator[Scored]:
    for number, row in rows_in(path):
        metrics = row.get("metrics")
        if not {"doc_id", "doc_hash"} <= row.keys() or not isinstance(metrics, list):
            raise UsageError(
                f"{path}: line {number}: a sample of lm-evaluation-harness needs doc_id, doc_hash "
                "and metrics"
            )
        question = digest(_text(row["doc_hash"]), _text(row.get("target")))
        texts = (row.get(key) for key in ("doc", "target", "filtered_resps"))
        asked, expected, said = (excerpt(_text(each)) for each in texts)
        scores = {f"{name},{row.get('filter', 'none')}": row.get(str(name)) for name in metrics}
        yield str(row["doc_id"]), Row(question, None, 0, asked, expected, said), scores


def _of_inspect(path: Path, header: Json, samples: Iterable[Json]) -> Scores:
    scores = _collected(path, map(_inspect_sample, samples))
    run = as_dict(header.get("eval"))
    scores.side.model = str(run.get("model", "")) or None
    if (status := header.get("status", "started")) != "success":
        scores.cut_short = f"its status is {excerpt(str(status))}"
    for suite in scores.suites.values():
        ids = scores.rows[suite.name]
        suite.epochs = math.ceil(len(ids) / len({each.rpartition(", epoch")[0] for each in ids}))
    return scores


def _inspect_sample(sample: Json) -> Scored:
    # Each message gets a new id in each run.
    turns = [Turn.of(each) for each in as_dicts(sample.get("input"))]
    asked = "\n".join(turn.text for turn in turns) if turns else _text(sample.get("input"))
    expected, error = _text(sample.get("target")), as_dict(sample.get("error"))
    said = error.get("message") or as_dict(sample.get("output")).get("completion") or ""
    question = digest(asked, expected, _text(sample.get("choices")))
    row = Row(question, None, bool(error), excerpt(asked), excerpt(expected), excerpt(_text(said)))
    scores: Json = {}
    for scorer, score in as_dict(sample.get("scores")).items():
        if isinstance(value := as_dict(score).get("value"), dict):
            scores |= {f"{scorer}/{key}": each for key, each in value.items()}
        else:
            scores[scorer] = value
    return f"{sample.get('id')}, epoch {as_count(sample.get('epoch')) or 1}", row, scores


def _member(archive: zipfile.ZipFile, name: str) -> Json:
    info = archive.getinfo(name)
    if info.file_size > _LARGEST_MEMBER:
        raise zipfile.BadZipFile(f"{name} is over {_LARGEST_MEMBER >> 20} MiB")
    if info.compress_type == _ZSTANDARD:
        # zipfile reads this method only from Python 3.14.
        assert archive.fp
        archive.fp.seek(info.header_offset)
        archive.fp.seek(sum(_LOCAL_HEADER.unpack(archive.fp.read(_LOCAL_HEADER.size))), 1)
        packed = archive.fp.read(info.compress_size)
        reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        data = reader.read(info.file_size)
    else:
        data = archive.read(name)
    if zlib.crc32(data) != info.CRC or not isinstance(member := parsed(data), dict):
        raise zipfile.BadZipFile(f"{name} is not whole")
    return member


def _collected(path: Path, samples: Iterable[Scored]) -> Scores:
    """Each metric is a suite, if all of its scores lie between 0 and 1 and higher is better."""
    scores, others, failed = Scores(Side(source=str(path)), {}), set[str](), dict[str, Row]()
    for sample_id, row, values in samples:
        if row.errors or not values:
            failed[sample_id] = replace(row, score=0, errors=1)
            continue
        for name, value in values.items():
            if sample_id in scores.rows[name]:
                raise UsageError(f"{path}: the sample {sample_id} is there twice")
            if (share := _share(value)) is None:
                others.add(name)
            elif math.isnan(share):
                scores.rows[name][sample_id] = replace(row, score=0, errors=1)
            else:
                scores.rows[name][sample_id] = replace(row, score=share)
    for name, rows in scores.rows.items():
        if name not in others and not _LOWER_IS_BETTER.search(name):
            rows |= failed
            scores.suites[name] = SuiteResult(name=name, kind="harness", samples=len(rows))
    if not scores.suites:
        found = ", ".join(scores.rows) or "none"
        raise UsageError(f"{path}: it has no scores between 0 and 1; its metrics: {excerpt(found)}")
    return scores


def _share(value: object) -> float | None:
    """NaN for a sample that was not scored, and None for what is no accuracy."""
    if isinstance(value, list) and value and all(isinstance(each, bool) for each in value):
        return fmean(value)
    if isinstance(value, str):
        is_number = re.fullmatch(r"[01](\.\d*)?", value)
        value = float(value) if is_number else _GRADES.get(value, _GRADES.get(value.lower(), ""))
    if value is None or value != value:
        return math.nan
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else None


def _text(value: object) -> str:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value.encode(errors="replace").decode() if isinstance(value, str) else dumps(value)
