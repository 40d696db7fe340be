"""Read the per-sample logs of lm-evaluation-harness and Inspect."""

import hashlib
import math
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from ..config.text import MIB, read_bytes
from ..errors import UsageError
from ..wire.request import Turn
from ..wire.untrusted import Json, as_count, as_dict, as_dicts, dumps, excerpt, too_large
from .lines import parsed, rows_in
from .metrics import Scored, collect
from .samples import digest
from .scores import Row, Scores
from .stored import split_samples

_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")
_LARGEST_SAMPLE = 64 * MIB
_LARGEST_JSON_LOG = 256 * MIB
_LONGEST_ID = 500
# Inspect writes NaN for a missing score, and msgspec refuses it. An escaped quote is in a string.
_NOT_FINITE = re.compile(rb'":(?<!\\":) ?(?:NaN|-?Infinity)')


class _TooLargeError(Exception):
    """A part of a log would take too much memory to parse."""


def read_lm_eval(path: Path) -> Scores:
    return collect(path, _lm_eval_samples(path), _lm_eval_directions(path))


def read_inspect(path: Path) -> Scores:
    """Read a .eval file, or a log in JSON."""
    try:
        if not zipfile.is_zipfile(path):
            data = _NOT_FINITE.sub(b'":null', read_bytes(path, _LARGEST_JSON_LOG))
            parts, unread = split_samples(data, ["eval", "status"])
            header = {key: _value(key, raw) for key, raw in parts.items()}
            return _of_inspect(path, header, (as_dict(_value("a sample", raw)) for raw in unread))
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())
            header = _member(archive, "header.json") if "header.json" in names else {}
            samples = (name for name in names if re.fullmatch(r"(?s)samples/.*\.json", name))
            return _of_inspect(path, header, (_member(archive, name) for name in samples))
    except ModuleNotFoundError:
        raise UsageError(f"{path}: to read it, pip install 'serve-preflight[inspect]'") from None
    except _TooLargeError as error:
        raise UsageError(f"{path}: {error}") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (
        zipfile.BadZipFile,
        msgspec.DecodeError,
        zlib.error,
        struct.error,
        EOFError,
        RuntimeError,
        ValueError,
    ) as error:
        raise UsageError(f"{path}: damaged: {error}") from None


def _lm_eval_directions(path: Path) -> dict[str, bool]:
    """Return `higher_is_better` by metric, from the results file that the run left beside it."""
    task, _, date = path.name.removeprefix("samples_").partition(".jsonl")[0].rpartition("_")
    try:
        results = _value("", read_bytes(path.with_name(f"results_{date}.json"), _LARGEST_SAMPLE))
    except (OSError, _TooLargeError):
        return {}
    declared = as_dict(as_dict(as_dict(results).get("higher_is_better")).get(task))
    return {name: value for name, value in declared.items() if isinstance(value, bool)}


def _lm_eval_samples(path: Path) -> Iterator[Scored]:
    for number, row in rows_in(path, keeps_rows=False):
        metrics = row.get("metrics")
        if not {"doc_id", "doc_hash"} <= row.keys() or not isinstance(metrics, list):
            raise UsageError(
                f"{path}: line {number}: a sample of lm-evaluation-harness needs doc_id, doc_hash "
                "and metrics"
            )
        question = digest(_text(row["doc_hash"]), _text(row.get("target")))
        texts = (row.get(key) for key in ("doc", "target", "filtered_resps"))
        asked, expected, said = (excerpt(_text(text)) for text in texts)
        scores = {f"{name},{row.get('filter', 'none')}": row.get(str(name)) for name in metrics}
        sample_id = excerpt(str(row["doc_id"]), _LONGEST_ID)
        yield sample_id, Row(question, None, 0, asked, expected, said), scores


def _of_inspect(path: Path, header: Json, samples: Iterable[Json]) -> Scores:
    scores = collect(path, map(_inspect_sample, samples), {})
    run = as_dict(header.get("eval"))
    scores.side.model = str(run.get("model", "")) or None
    if (status := header.get("status", "started")) != "success":
        scores.cut_short = f"its status is {excerpt(str(status))}"
    for suite in scores.suites.values():
        ids = scores.rows[suite.name]
        suite.epochs = math.ceil(len(ids) / len({name.rpartition(", epoch")[0] for name in ids}))
    return scores


def _inspect_sample(sample: Json) -> Scored:
    # Inspect gives messages new ids in every run, so only their texts identify the question.
    turns = [Turn.of(message) for message in as_dicts(sample.get("input"))]
    asked = "\n".join(turn.text for turn in turns) if turns else _text(sample.get("input"))
    expected, error = _text(sample.get("target")), as_dict(sample.get("error"))
    said = error.get("message") or as_dict(sample.get("output")).get("completion") or ""
    # `digest` would reserve eight times the size of a long input.
    hashed = hashlib.blake2b(asked.encode(errors="replace")).hexdigest()
    question = digest(hashed, expected, _text(sample.get("choices")))
    row = Row(question, None, bool(error), excerpt(asked), excerpt(expected), excerpt(_text(said)))
    scores: Json = {}
    for scorer, score in as_dict(sample.get("scores")).items():
        if isinstance(value := as_dict(score).get("value"), dict):
            scores |= {f"{excerpt(scorer)}/{key}": part for key, part in value.items()}
        else:
            scores[scorer] = value
    sample_id = excerpt(str(sample.get("id")), _LONGEST_ID)
    return f"{sample_id}, epoch {as_count(sample.get('epoch')) or 1}", row, scores


def _member(archive: zipfile.ZipFile, name: str) -> Json:
    """Unpack no more than the size that the archive declares, which may be false."""
    info = archive.getinfo(name)
    _require_small(name, info.file_size)
    if info.compress_type == _ZSTANDARD:
        data = _read_zstandard(archive, info)
    elif info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with archive.open(info) as file:
            data = file.read(info.file_size)
    else:
        # zipfile unpacks the other methods without any limit.
        raise zipfile.BadZipFile(f"{name} has a compression method that Inspect does not write")
    if zlib.crc32(data) != info.CRC or not isinstance(member := _value(name, data), dict):
        raise zipfile.BadZipFile(f"{name} is not whole")
    return member


def _read_zstandard(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    """Read a member by hand, since zipfile knows this method only from Python 3.14."""
    import zstandard

    assert archive.fp
    archive.fp.seek(info.header_offset)
    archive.fp.seek(sum(_LOCAL_HEADER.unpack(archive.fp.read(_LOCAL_HEADER.size))), 1)
    reader = zstandard.ZstdDecompressor().stream_reader(archive.fp, read_across_frames=True)
    try:
        return reader.read(info.file_size)
    except zstandard.ZstdError as error:
        raise zipfile.BadZipFile(error) from None


def _value(name: str, data: bytes | msgspec.Raw) -> object:
    _require_small(name, len(data))
    text = str(data, errors="replace")
    # One emoji makes the whole text take four bytes a character.
    if sys.getsizeof(text) > 2 * _LARGEST_SAMPLE:
        raise _TooLargeError(f"{name} takes over {2 * _LARGEST_SAMPLE / MIB:g} MiB as text")
    if excess := too_large(text):
        raise _TooLargeError(f"{name} is {excess}")
    return parsed(text)


def _require_small(name: str, size: int) -> None:
    if size > _LARGEST_SAMPLE:
        raise _TooLargeError(f"{name} is over {_LARGEST_SAMPLE / MIB:g} MiB")


def _text(value: object) -> str:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value.encode(errors="replace").decode() if isinstance(value, str) else dumps(value)
