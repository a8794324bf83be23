"""The results of several sets of pairs: each set's by itself, and their mean."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from statistics import harmonic_mean
from typing import Any

import torch

from contrastive.data.prepare import Data
from contrastive.data.table import ROLES
from contrastive.evaluation.pair_ranking import Ranking
from contrastive.evaluation.retrieval import Measures
from contrastive.reports.results import with_gains
from contrastive.training.results.examples import QUERIES
from contrastive.training.results.pairs import PairEvaluation

OF_ITS_OWN = ("sample_sizes", "examples")  # a set's results of which no mean is taken


def pair_evaluation(
    towers: Sequence[Any], data: Data, widths: Sequence[int] = ()
) -> PairEvaluation:
    return (SetsEvaluation if data.table.sets else PairEvaluation)(towers, data, widths)


class SetsEvaluation(PairEvaluation):
    """Each set ranks its own candidates, and counts the same in a mean, however large it is."""

    def __init__(self, towers: Sequence[Any], data: Data, widths: Sequence[int] = ()) -> None:
        sets = enumerate(data.table.sets)
        self._parts = {one.name: PairEvaluation(towers, data.of_set(n), widths) for n, one in sets}
        super().__init__(towers, data, widths)

    @property
    def parts(self) -> dict[str, PairEvaluation]:
        """By name. They follow `splits`, which may have gained a frozen tower's features."""
        for number, part in enumerate(self._parts.values()):
            part.splits = {name: self.data.only(one, number) for name, one in self.splits.items()}
            part.headline = self.headline
        return self._parts

    def ranked(self) -> dict[str, dict[str, Ranking]]:
        """No ranking spans the sets, so this says only which splits are scored."""
        return {name: {} for part in self._parts.values() for name in part.rankings}

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"sets": self._facts_of_sets()}

    def objectives(self) -> Sequence[str]:
        offered = [found for part in self._parts.values() if (found := part.objectives())]
        return [name for name in super().objectives() if all(name in one for one in offered)]

    def score_validation(self, probe: torch.nn.Module | None) -> Measures:
        return mean_measures([part.score_validation(probe) for part in self.parts.values()])

    def validation_size(self) -> int:
        return sum(part.validation_size() for part in self._parts.values())

    def items_ranked(self) -> int:
        return sum(part.items_ranked() for part in self._parts.values())

    def results(self, start: Sequence[Any] | None) -> dict[str, Any]:
        found = {name: part.measured(start)[0] for name, part in self.parts.items()}
        apart = {key: [one.pop(key, {}) for one in found.values()] for key in OF_ITS_OWN}
        results = _mean(list(found.values()))
        for scores in (results, *results.get("baselines", {}).values()):
            _lift_query_to_key(scores)
        for scores in results.get("widths", {}).values():
            _lift_query_to_key(scores)
        results = with_gains(results) | {"label_free": self.label_free()}
        results["sample_sizes"] = _effective_sizes(apart["sample_sizes"])
        in_turns = filter(None, chain.from_iterable(zip_longest(*apart["examples"])))
        results["examples"] = list(islice(in_turns, QUERIES))
        facts = self._facts_of_sets()
        results["sets"] = {
            name: facts[name] | with_gains(scores) | {"sample_sizes": sizes}
            for (name, scores), sizes in zip(found.items(), apart["sample_sizes"], strict=True)
        }
        return results

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        yield from self.data.warnings
        for name, part in self.parts.items() if results else ():
            for warning in part.warnings((results or {})["sets"][name]):
                yield f"In the set {name}: {warning}"

    def _facts_of_sets(self) -> dict[str, dict[str, Any]]:
        facts = {name: part.facts() for name, part in self._parts.items()}
        for one in self.data.table.sets:
            del facts[one.name]["label_free"]
            for role, heading in zip(ROLES, one.headings, strict=True):
                facts[one.name]["columns"][role]["heading"] = heading
        return facts


def mean_measures(sets: Sequence[Measures]) -> Measures:
    """The measures that all scored sets have. Items are weighted so that each set counts alike."""
    scored = [one.per_item for one in sets if one]
    per_item = {}
    for key in scored[0] if scored else ():
        if all(key in one for one in scored):
            share = sum(len(one[key]) for one in scored) / len(scored)
            per_item[key] = torch.cat([one[key] * share / len(one[key]) for one in scored])
    return Measures(per_item)


def _mean(trees: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Of nested results, each of whose `Measures` is averaged over the sets that have it."""
    if isinstance(trees[0], Measures):
        return mean_measures(trees)  # type: ignore[arg-type]
    keys = dict.fromkeys(k for tree in trees for k, v in tree.items() if isinstance(v, Mapping))
    return {key: _mean([tree[key] for tree in trees if key in tree]) for key in keys}


def _lift_query_to_key(scores: dict[str, Any]) -> None:
    if held := scores.get("validation"):
        scores["validation"] = {**held["retrieval"]["query_to_key"], **held}


def _effective_sizes(sizes: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """How many queries of one set would give the sampling error of the mean of these sets."""
    keys = dict.fromkeys(key for one in sizes for key in one)
    counts = {key: [one[key] for one in sizes if one.get(key)] for key in keys}
    return {key: round(len(n) * harmonic_mean(n)) if n else 0 for key, n in counts.items()}
