"""Find the files of the run to replay, and the serve that each failure belongs to."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.kinds import read_any
from ..evidence.nightly import Night
from ..evidence.replay import Failure
from ..evidence.run import REPLICAS, Replica, Run
from ..evidence.store import Store, read
from ..gate.diagnosis import diagnose
from .reductions import STRUCTURE
from .stored import StoredRun

_THINKING_FIELDS = {"thinking", "reasoning", "reasoning_effort"}
_SET_BY_US = STRUCTURE | _THINKING_FIELDS | {"prompt", "max_output_tokens"}


@dataclass(frozen=True)
class ReplaySource:
    run: Run
    # This folder holds the run's requests. It is None if they are gone.
    folder: Path | None
    night: Night | None

    @property
    def store(self) -> Store | None:
        """Return the evidence folder that holds the run, if it is in one."""
        folder = self.folder.absolute() if self.folder else None
        if folder and folder.parts[-2:] == (self.run.tier, self.run.run_id):
            return Store(folder.parents[1])
        return None

    @cached_property
    def serves(self) -> list[StoredRun]:
        """Return the serves that have failures."""
        serves = [*map(self._part_of, self.run.replicas)] or [StoredRun(self.run, self.folder)]
        return [serve for serve in serves if serve.failures]

    @property
    def own_fields(self) -> dict[str, object]:
        """Return the run's `extra_body`. The run keeps a digest, but its first request has it."""
        if not self.run.tier_settings.get("extra_body"):
            return {}
        first = [request for serve in self.serves for request in [*serve.requests.values()][:1]]
        return {
            key: value
            for request in first
            for key, value in request.probe.body.items()
            if key not in _SET_BY_US
        }

    @property
    def beyond_reach(self) -> list[Failure]:
        """Return the failures that block a pass, but that no single serve can be asked about."""
        run, again = self.run, "only another run of the gate can tell"
        failures = [
            Failure(check="nightly", finding=found, detail="only another night can tell")
            for found in (self.night.findings if self.night is not None else ())
            if found.verdict != "pass"
        ]
        # With no bad replica, all that failed came through the router.
        for result in run.results if run.replicas else ():
            if result.name == REPLICAS or not self.serves:
                against = (found for found in result.findings if found.verdict != "pass")
                failures += (Failure(check=result.name, finding=f, detail=again) for f in against)
        is_unexplained = run.stored_verdict() != "pass" and not (self.serves or failures)
        if is_unexplained or not run.finished_at:
            unfinished = finding("interrupted", "the run did not finish")
            failures.append(Failure(check="gate", finding=unfinished, detail=again))
        return failures

    def _part_of(self, replica: Replica) -> StoredRun:
        run, url = self.run, replica.base_url
        own = {key: value for key, value in replica if key in Run.model_fields}
        own["causes"] = diagnose(replica.results)
        own["samples"] = [sample for sample in run.samples if sample.replica == url]
        own["observations"] = [seen for seen in run.observations if seen.replica == url]
        return StoredRun(run.model_copy(update=own), self.folder, url)


def open_source(path: Path, store: Store) -> ReplaySource:
    """Open a run or a night. If it was copied out of its folder, look for that in `store`."""
    file = path / Run.FILE_NAME if path.is_dir() else path
    given = read_any(file)
    if not isinstance(given, Run | Night):
        raise UsageError(
            f"{path} is a result of the kind {given.kind!r}; "
            f"give one gate run's folder, or its {Run.FILE_NAME}"
        )
    # A name that comes from a file must not lead outside the folder.
    run_id, tier = Path(given.run_id).name, Path(given.tier).name
    places = [file.parent / run_id, file.parent, store.root / tier / run_id]
    own = [
        (place, run)
        for place in places
        if (place / Run.FILE_NAME).exists()
        and (run := read(Run, place / Run.FILE_NAME)).run_id == given.run_id
    ]
    folder = own[0][0] if own else None
    if isinstance(given, Run):
        nights = (place / Night.FILE_NAME for place, _ in own)
        night = next((read(Night, copy) for copy in nights if copy.exists()), None)
        folder = next((place for place, _ in own if (place / "requests").is_dir()), folder)
        is_its_own = night is not None and night.run_id == given.run_id
        return ReplaySource(given, folder, night if is_its_own else None)
    if not own:
        raise UsageError(f"{path}: the gate run of this night is not beside it")
    return ReplaySource(own[0][1], folder, given)
