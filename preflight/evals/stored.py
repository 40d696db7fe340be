"""Read an eval's file one sample at a time, since its models would take many times its size."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from pydantic import ValidationError

from ..config.text import decoded, encoding_of
from ..evidence.evals import Eval, EvalSample
from ..evidence.migrations import DamagedError, NewerError, migrate_result
from ..evidence.store import UnreadableError


class StoredEval(NamedTuple):
    """An eval's file. `result` holds everything except the samples, which are parsed on demand."""

    path: Path
    result: Eval
    unread: list[msgspec.Raw]

    def samples(self) -> Iterator[EvalSample]:
        suites = {suite.name: set[str]() for suite in self.result.suites}
        graded = {suite.name for suite in self.result.suites if suite.kind not in ("drift", "log")}
        for index, raw in enumerate(self.unread):
            try:
                sample = EvalSample.model_validate_json(bytes(raw))
            except ValidationError as error:
                raise damaged(self.path, error, "samples", index) from None
            ids = suites.get(sample.suite)
            if ids is None or (sample.opening and sample.opening not in self.result.openings):
                raise UnreadableError(f"{self.path}: damaged: samples.{index} refers to nothing")
            if (sample.expect is not None) != (sample.suite in graded):
                raise UnreadableError(f"{self.path}: damaged: samples.{index} is of another kind")
            if sample.id in ids:
                raise UnreadableError(f"{self.path}: damaged: samples.{index} is there twice")
            ids.add(sample.id)
            yield sample

    def whole(self) -> Eval:
        return self.result.model_copy(update={"samples": [*self.samples()]}, deep=True)


def split_samples(
    data: bytes, keys: Iterable[str]
) -> tuple[dict[str, msgspec.Raw], list[msgspec.Raw]]:
    """Return these keys of a JSON object and its `samples`, in one pass that parses no value.

    orjson can only parse a whole document, which takes many times the file's size in memory.
    """
    if encoding_of(data) != "utf-8":
        data = decoded(data).encode()
    wanted = [(key, msgspec.Raw, None) for key in keys if key != "samples"]
    shape = msgspec.defstruct("Parts", [*wanted, ("samples", list[msgspec.Raw] | None, None)])
    parts = msgspec.structs.asdict(msgspec.json.decode(data, type=shape))
    samples = parts.pop("samples") or []
    return {key: raw for key, raw in parts.items() if raw is not None}, samples


def open_eval(path: Path) -> StoredEval:
    try:
        # A migration that renames a key has to add its old name here.
        parts, unread = split_samples(path.read_bytes(), Eval.model_fields)
        table = migrate_result({key: msgspec.json.decode(raw) for key, raw in parts.items()})
        if (kind := table.get("kind")) != "eval":
            raise UnreadableError(f"{path}: it is a result of the kind {kind!r}, and no eval")
        if table.get("prompts_hidden"):
            raise UnreadableError(
                f"{path}: it cites your rows without their text, so it can't be compared; use the "
                "file that `eval --output` writes, or add --show-prompts to `eval --json`"
            )
        return StoredEval(path, Eval.model_validate(table), unread)
    except OSError as error:
        raise UnreadableError(f"{path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise UnreadableError(f"{path}: damaged: it is cut short, or not valid JSON") from None
    except DamagedError as error:
        raise UnreadableError(f"{path}: damaged: {error}") from None
    except NewerError as error:
        raise UnreadableError(f"{path}: {error}; upgrade preflight") from None
    except ValidationError as error:
        raise damaged(path, error) from None


def damaged(path: Path, error: ValidationError, *within: object) -> UnreadableError:
    first = error.errors()[0]
    key = ".".join(map(str, [*within, *first["loc"]]))
    return UnreadableError(f"{path}: damaged: {key}: {first['msg']}")
