"""Two towers' results, pictures and warnings."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.prepare import Data
from contrastive.data.table import ROLES
from contrastive.evaluation import geometry
from contrastive.evaluation.bm25 import bm25
from contrastive.evaluation.features import embed_items
from contrastive.evaluation.matching import MatchModel, is_far_off, trials
from contrastive.evaluation.pair_ranking import DIRECTIONS, Ranking
from contrastive.evaluation.retrieval import Measures
from contrastive.models.base import device_of
from contrastive.reports import figures
from contrastive.reports.results import PAIR_RETRIEVAL, with_gains
from contrastive.reports.uncertainty import is_clear_gain
from contrastive.seeds import derive_generator
from contrastive.training.results.evaluation import FEW, Evaluation, Pictures
from contrastive.training.results.examples import examples

SAMPLE_SIZE, FEWEST = 256, 32  # pairs behind the label-free measures
ADVICE = "Try more epochs or another optimizer.lr, starting from the experiment for your data."

Scores = dict[str, dict[str, float]]  # direction -> measure -> value
Vectors = dict[str, dict[str, tuple[Tensor, ...]]]  # split -> direction -> anchors and candidates


class PairEvaluation(Evaluation):
    def __init__(self, towers: Sequence[Any], data: Data, widths: Sequence[int] = ()) -> None:
        self.towers, self.data, self.widths = towers, data, widths
        self.splits = data.splits  # later with a frozen tower's features in place of its items
        self.rankings = self.ranked()
        self._sample: list[Tensor] = []

    def ranked(self) -> dict[str, dict[str, Ranking]]:
        """By held-out split and direction."""
        shared = self.towers[0] is self.towers[1] and self.data.match_copies
        return {
            name: {
                way: Ranking.of(self.splits, name, way, shared, self.data.max_queries)
                for way in DIRECTIONS
            }
            for name in ("validation", "test")
            if len(self.splits[name])
        }

    def facts(self) -> dict[str, Any]:
        columns = {role: self.data.train.side(role).column for role in ROLES}
        sampled = {
            f"{name}/{way}": {"scored": len(ranking.anchors), "of": ranking.sampled_from}
            for name, ways in self.rankings.items()
            for way, ranking in ways.items()
            if ranking.sampled_from
        }
        return {
            "columns": {r: {"heading": c.heading, "kind": c.kind} for r, c in columns.items()},
            # Behind a new projector, the start is not the pretrained model.
            "pretrained": all(
                tower.encoder.pretrained and not list(tower.projector.parameters())
                for tower in self.towers
            ),
            **{f"{name}_pairs": len(pairs) for name, pairs in self.splits.items()},
            **({"sampled": sampled} if sampled else {}),
            **{section: {} for section in ("retrieval", "validation", "baselines", "label_free")},
        }

    def objectives(self) -> Sequence[str]:
        has_scores = self.data.train.scores is not None
        offered = [name for name in PAIR_RETRIEVAL if has_scores or name != "spearman"]
        offered.sort(key=lambda name: name != self.headline)
        return offered if "validation" in self.rankings else ()

    def score_validation(self, probe: torch.nn.Module | None) -> Measures:
        """Query to key, on the validation pairs."""
        if "validation" not in self.rankings:
            return Measures()
        found = self._vectors(self.towers, ["validation"], ["query_to_key"])
        queries, keys = vectors = found["validation"]["query_to_key"]
        if not all(part.isfinite().all() for part in vectors):
            return Measures()
        return self.rankings["validation"]["query_to_key"].score(queries, keys, self._device)

    def validation_size(self) -> int:
        ranking = self.rankings.get("validation", {}).get("query_to_key")
        return len(ranking.anchors) if ranking else 0

    def few_vectors(self) -> list[Tensor]:
        found = []
        for tower, role in zip(self.towers, ROLES, strict=True):
            column, numbers = self.splits["train"].side(role)
            distinct = numbers.unique()
            few = distinct[geometry.some_rows(len(distinct), FEW)]
            found.append(embed_items(tower.for_side(role), column, few))
        return found

    def cost(self) -> float:
        """In pairs of a training step, each two items forward and back."""
        return (self.items_ranked() + 6 * SAMPLE_SIZE) / 6

    def items_ranked(self) -> int:
        """How many items a validation encodes."""
        ranking = self.rankings.get("validation", {}).get("query_to_key")
        return len(ranking.anchors) + len(ranking.candidates) if ranking else 0

    def label_free(self) -> dict[str, float]:
        pairs = self.splits["validation" if len(self.splits["validation"]) >= FEWEST else "train"]
        pairs = pairs if len(pairs) > 1 else self.splits["test"]  # a model that is only scored
        order = torch.randperm(len(pairs), generator=derive_generator("sample"))
        pairs = pairs.subset(order[:SAMPLE_SIZE])
        sample = []
        for tower, role in zip(self.towers, ROLES, strict=True):
            column, numbers = pairs.side(role)
            distinct, places = numbers.unique(return_inverse=True)  # an image has several captions
            sample.append(embed_items(tower.for_side(role), column, distinct)[places])
        self._sample = sample if all(part.isfinite().all() for part in sample) else []
        same_query, same_key = (
            ids[:, None] == ids for ids in (pairs.query.numbers, pairs.key.numbers)
        )
        self._repeats = same_query | same_key  # which are no negatives of each other
        if not self._sample:
            return {}
        return {
            "alignment": geometry.alignment(*sample),
            "uniformity": geometry.uniformity(torch.cat(sample)),
            "effective_rank": geometry.effective_rank(torch.cat(sample)),
        }

    def results(self, start: Sequence[Any] | None) -> dict[str, Any]:
        """Under their keys in summary.json. `start` holds the towers as they were at first."""
        results, vectors = self.measured(start)
        results["label_free"] = self.label_free()
        if "validation" in self.rankings:
            fits = {way: self._match_probability(vectors, way) for way in DIRECTIONS}
            results["match_probability"] = {way: fit for way, fit in fits.items() if fit}
        return with_gains(results)

    def measured(self, start: Sequence[Any] | None) -> tuple[dict[str, Any], Vectors]:
        """The results of ranking, with each query's scores, and the vectors that were ranked."""
        vectors = self._vectors(self.towers, list(self.rankings))
        results = self._scored(vectors)
        if self.widths:
            results["widths"] = {str(width): self._scored(vectors, width) for width in self.widths}
        validation, test = (self.data.splits[name].relatives for name in ("validation", "test"))
        sizes = {
            way: test.sample_size(len(ranking.anchors))
            for way, ranking in self.rankings.get("test", {}).items()
        }
        sizes["validation"] = validation.sample_size(self.validation_size())
        results["sample_sizes"] = sizes
        if self.rankings:
            name = list(self.rankings)[-1]
            ranking, found = self.rankings[name]["query_to_key"], vectors[name]["query_to_key"]
            results["examples"] = examples(self.data.splits[name], ranking, *found)
        if start is not None:
            start = [tower.to(self._device) for tower in start]
            results["baselines"] = {
                "untrained": self._scored(self._vectors(start, list(vectors))) if start else {},
                **self._free_baselines(),
            }
        return results, vectors

    def pictures(self, results: Mapping[str, Any] | None) -> Pictures:
        if self._sample:
            queries, keys = self._sample
            cosines, values = queries @ keys.T, geometry.singular_values(torch.cat(self._sample))
            positive, negative = cosines.diag().numpy(), cosines[~self._repeats].numpy()
            yield "similarities", lambda: figures.similarities(positive, negative)
            yield "singular_values", lambda: figures.singular_values(values.numpy())

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        yield from self.data.warnings
        if results and any(is_far_off(results, way) for way in DIRECTIONS):
            yield (
                "The match probabilities are far off on the test pairs, so `search` gives none. "
                "Give validation pairs that are like those that you will search."
            )
        if not results or not results.get("baselines") or "ndcg_at_10" not in results["validation"]:
            return
        if "spearman" in results["validation"] and self.headline == "spearman":
            return  # the choice of the weights tells whether that fell
        queries = self.validation_size()
        ours, baselines = results["validation"]["ndcg_at_10"], results["baselines"]
        others = {name: found["validation"]["ndcg_at_10"] for name, found in baselines.items()}
        if "chance" not in others:
            others["chance"] = self.rankings["validation"]["query_to_key"].chance()["ndcg_at_10"]
        before, chance = others["untrained"], others["chance"]
        start = max(before, chance)
        if start == 1:
            yield (
                "The validation pairs cannot show a gain: their retrieval was perfect before "
                "training. Use more validation pairs, or harder ones."
            )
        elif ours == before or is_clear_gain(start, ours, queries):
            yield (
                "Nothing was learned: on the validation pairs retrieval is no better than chance "
                f"or than before training. {ADVICE}"
            )
        elif not is_clear_gain(ours, start, queries):
            change = "The gain may be luck" if ours > start else "There is no clear gain"
            values = f"went from {before:.3f} to {ours:.3f}"
            if chance > before:
                values = f"is {ours:.3f} against {chance:.3f} by chance"
            yield (
                f"{change}: nDCG@10 {values}, which is within the "
                f"sampling error of {queries:,} validation queries. More of them would tell "
                "(data.validation_fraction)."
            )
        elif "bm25" in others and is_clear_gain(others["bm25"], ours, queries):
            yield (
                "BM25, which only matches words, does better than the model on the validation "
                "pairs. Train on more pairs or on mined negatives, or start from another model."
            )
        elif "most_popular" in others and ours <= others["most_popular"]:
            yield (
                "Ranking keys by popularity alone does as well as the model on the validation "
                "pairs. Train for more epochs, and check that data.log_q is true and the head is "
                "infonce or nce, as in experiment=recommender."
            )

    @property
    def _device(self) -> torch.device:
        return device_of(torch.nn.ModuleList(self.towers))

    def _free_baselines(self) -> dict[str, Any]:
        """What needs no model: BM25 for texts against texts, or else popularity and chance."""
        if not all(column.modality.reads_words for column in self.data.train.columns):
            return {
                "most_popular": self._each(lambda _, __, ranking: ranking.most_popular()),
                "chance": self._each(lambda _, __, ranking: ranking.chance()),
            }
        indexes: dict[tuple[str, bytes], Callable[[Sequence[str]], Tensor]] = {}

        def score(name: str, way: str, ranking: Ranking) -> Measures:
            asked, ranked = (self.data.splits[name].side(r).column.names for r in DIRECTIONS[way])
            # The splits often have one corpus.
            if (key := (way, ranking.candidates.numpy().tobytes())) not in indexes:
                indexes[key] = bm25(ranked[number] for number in ranking.candidates.tolist())
            return ranking.by_words(indexes[key], asked)

        return {"bm25": self._each(score)}

    def _vectors(
        self, towers: Sequence[Any], names: Sequence[str], ways: Sequence[str] = tuple(DIRECTIONS)
    ) -> Vectors:
        """Those of each split's and direction's anchors and candidates. None is encoded twice."""
        # Splits share their columns, except where each has its own histories of the users.
        wanted: dict[tuple[str, Column], dict[tuple[str, str], Tensor]] = defaultdict(dict)
        for name, way in product(names, ways):
            ranking = self.rankings[name][way]
            for role, numbers in zip(
                DIRECTIONS[way], (ranking.anchors, ranking.candidates), strict=True
            ):
                wanted[role, self.splits[name].side(role).column][name, way] = numbers
        found: dict[tuple[str, ...], Tensor] = {}
        for (role, column), parts in wanted.items():
            numbers = torch.cat(list(parts.values())).unique()
            rows = embed_items(towers[ROLES.index(role)].for_side(role), column, numbers)
            found |= {(*at, role): rows[torch.searchsorted(numbers, n)] for at, n in parts.items()}
        return {
            name: {way: tuple(found[name, way, role] for role in DIRECTIONS[way]) for way in ways}
            for name in names
        }

    def _match_probability(self, vectors: Mapping[str, Any], way: str) -> dict[str, Any]:
        """Fitted on the validation pairs, and scored on the test pairs if there are any."""
        found = {}
        for name, rankings in self.rankings.items():
            (queries, candidates), pairs = (
                vectors[name][way],
                (rankings[way].relevant, rankings[way].excluded),
            )
            if made := trials(queries, candidates, *pairs, self.answers_removed, self._device):
                found[name] = made
        if "validation" not in found:
            return {}
        model, name = MatchModel.fit(found["validation"]), list(found)[-1]
        facts = {"answers_removed": self.answers_removed, "scored_on": name}
        facts["queries"] = len(self.rankings["validation"][way].anchors)
        return model._asdict() | facts | model.reliability(found[name])

    def _scored(self, vectors: Vectors, width: int | None = None) -> dict[str, Any]:
        def score(name: str, way: str, ranking: Ranking) -> dict[str, float]:
            anchors, candidates = (part[:, :width] for part in vectors[name][way])
            return ranking.score(anchors, candidates, self._device)

        return self._each(score)

    def _each(self, score: Any) -> dict[str, Any]:
        """Test results, and under `validation` the same, with query to key also at the top."""
        scores: dict[str, Scores] = {
            name: {way: score(name, way, ranking) for way, ranking in ways.items()}
            for name, ways in self.rankings.items()
        }
        held = scores.get("validation")
        validation = {**held["query_to_key"], "retrieval": held} if held else {}
        return {"retrieval": scores.get("test", {}), "validation": validation}
