"""Compare each backend's traits with those of its peers, hour by hour."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest
from typing import NamedTuple

from ..generate.chance import chance_of_at_least
from .judge import Part, onset
from .tally import Cell, Cells, Example, Tally, sums, total
from .traits import WAS_REFUSED, Trait, Traits

_FALSE_ALARM, _TIMES_THE_ODDS = 0.01, 3
_MOST_SOURCES, _FEWEST_ROWS_ELSEWHERE = 10_000, 5
# An outage is a period with at least this many refusals, and this share of them.
_OUTAGE_REQUESTS, _OUTAGE_SHARE = 20, 0.95

# This is a kind of source, such as "client", and a hash of its name.
Source = tuple[str, int]


class Difference(NamedTuple):
    trait: Trait
    part: Part
    cell: Cell
    # An outage has no peers.
    peers_rate: float | None = None
    since: float | None = None


class Peers:
    def __init__(self) -> None:
        self._tallies = defaultdict[Trait, Tally](Tally)
        # Each source's requests, by backend, model, trait and whether they had it.
        self._sources = defaultdict[Source, Counter[tuple[str | None, str | None, Trait, bool]]](
            Counter
        )

    def count(
        self,
        backend: str | None,
        model: str | None,
        time: float | None,
        traits: Traits,
        sources: Sequence[Source],
        examples: dict[str, Example],
    ) -> None:
        if len(self._sources) > _MOST_SOURCES:
            self._forget_sources()
        for trait, has_it in traits.items():
            cell = self._tallies[trait].cell(backend, model, time, ())
            cell.count(time, examples if has_it else {})
            for source in sources:
                self._sources[source][backend, model, trait, has_it] += 1

    def _forget_sources(self) -> None:
        def weight(source: Source) -> tuple[bool, int]:
            had = sum(count for key, count in self._sources[source].items() if key[-1])
            return source[0] == "client", had

        for source in self._sources.keys() - nlargest(_MOST_SOURCES // 2, self._sources, weight):
            del self._sources[source]

    def differences(self, limit: float) -> Iterator[Difference]:
        """Yield each trait that a backend has far more often than the others of its model."""
        for trait, tally in self._tallies.items():
            cells = {key: cell for key, cell in tally.cells.items() if key.backend}
            everyone = sums(cells, lambda key: [(key.model, key.period)])
            serves, repeats = defaultdict[Part, Cells](dict), self._repeats(trait)
            for key, cell in cells.items():
                if everyone[key.model, key.period].graded > cell.graded:
                    serves[Part(key.backend, key.model)][key] = cell
            threshold = _FALSE_ALARM / len(self._tallies) / max(1, len(serves))
            for part, own in serves.items():
                # The whole log comes first, and then each period, the worst first.
                worst = sorted(own, key=lambda key: -own[key].faulty) if len(own) > 1 else []
                for keys in [[*own], *([key] for key in worst)]:
                    pairs = [(own[key], everyone[key.model, key.period]) for key in keys]
                    rate, peers_rate, by_luck = _compare(pairs, repeats[part])
                    is_period = len(keys) < len(own)
                    if (
                        rate - peers_rate > max(trait.margin, limit)
                        and rate * (1 - peers_rate) > _TIMES_THE_ODDS * peers_rate * (1 - rate)
                        and by_luck < threshold / (len(own) if is_period else 1)
                    ):
                        since, is_new = onset(own)
                        yield Difference(
                            trait,
                            part._replace(period=keys[0].period if is_period else None),
                            total(own[key] for key in keys),
                            peers_rate,
                            since if is_new and not is_period else None,
                        )
                        break

    def _repeats(self, trait: Trait) -> Counter[Part]:
        """Count the requests with the trait that only repeat another of the same source.

        A router may keep a client or a conversation on one backend. Unless other backends did
        better with that source, its requests are one piece of evidence, however many they are.
        """
        by_kind = defaultdict[str, Counter[Part]](Counter)
        for (kind, _), counts in self._sources.items():
            for (backend, model, its, has_it), hits in counts.items():
                if its != trait or not has_it or hits < 2:
                    continue
                elsewhere = Counter[bool]()
                for key, count in counts.items():
                    elsewhere[key[3]] += count * (key[0] != backend and key[1:3] == (model, trait))
                rate, rows = hits / (hits + counts[backend, model, trait, False]), elsewhere.total()
                if rows < _FEWEST_ROWS_ELSEWHERE or elsewhere[True] / rows > rate / 2:
                    by_kind[kind][Part(backend, model)] += hits - 1
        repeats = Counter[Part]()
        for counts_of_kind in by_kind.values():
            repeats |= counts_of_kind
        return repeats

    def outage(self) -> Difference | None:
        """Return the periods in which all requests, or all for one model, were refused."""
        excused, cells = self._refusals_of_lone_clients(), self._tallies[WAS_REFUSED].cells
        periods = sums(cells, lambda key: {(None, key.period), (key.model, key.period)})
        by_model = defaultdict[str | None, list[Cell]](list)
        for (model, period), cell in periods.items():
            by_model[model] += [cell] if period else []
        for model in sorted(by_model, key=lambda model: model or ""):
            down = [cell for cell in by_model[model] if cell.rate >= _OUTAGE_SHARE]
            cell = total(down)
            if len(down) < len(by_model[model]) and cell.faulty - excused >= _OUTAGE_REQUESTS:
                return Difference(WAS_REFUSED, Part(model=model), cell, since=cell.first_fault)
        return None

    def _refusals_of_lone_clients(self) -> int:
        """Count those of clients that are hardly ever answered, and of the worst of the others."""
        hopeless, others = 0, []
        for counts in (c for (kind, _), c in self._sources.items() if kind == "client"):
            was_refused = Counter[bool]()
            for (*_, trait, has_it), count in counts.items():
                was_refused[has_it] += count * (trait == WAS_REFUSED)
            if was_refused[True] >= _OUTAGE_SHARE * was_refused.total():
                hopeless += was_refused[True]
            else:
                others.append(was_refused[True])
        return hopeless + (max(others) if len(others) > 1 else 0)


def _compare(pairs: Sequence[tuple[Cell, Cell]], repeats: int) -> tuple[float, float, float]:
    """Return a backend's rate, its peers' at the same times, and the chance of that by luck.

    Each pair is the backend's cell and that of all backends, for one period.
    """
    own, everyone = (total(cells) for cells in zip(*pairs, strict=True))
    hits = own.faulty - repeats
    if hits <= 0:
        return 0, 0, 1
    peers_hits = sum(a.graded * (b.faulty - a.faulty) / (b.graded - a.graded) for a, b in pairs)
    rate, peers_rate = hits / (own.graded - repeats), peers_hits / own.graded
    share = sum(b.faulty * a.graded / b.graded for a, b in pairs) / everyone.faulty
    by_luck = chance_of_at_least(hits, everyone.faulty - repeats, share)
    # If most requests have the trait, it tells more that the rest all went to the peers.
    if not repeats and (misses := everyone.graded - everyone.faulty):
        share = sum((b.graded - b.faulty) * (1 - a.graded / b.graded) for a, b in pairs) / misses
        peers_misses = misses - (own.graded - own.faulty)
        by_luck = min(by_luck, chance_of_at_least(peers_misses, misses, share))
    return rate, peers_rate, by_luck
