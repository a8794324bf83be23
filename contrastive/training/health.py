"""Plain warnings about a run, read off its measures. Each says what to try."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from contrastive.noise import Noise, Queue

RECENT = 5  # logged values that a judgement rests on; with fewer, none is made
SETTLING_STEPS = 50


def from_setup(noise: Noise, images: int) -> Iterator[str]:
    if isinstance(noise, Queue) and noise.size > images:
        yield (
            f"The queue is larger than the data ({noise.size} rows for {images} images), so it "
            f"holds stale repeats. Try noise.size={images} or less."
        )


def from_curves(rows: Sequence[Mapping[str, float]]) -> Iterator[str]:
    """`rows` are those of metrics.csv. The texts hold no figures, so each is said only once."""
    if not rows or rows[-1]["step"] < SETTLING_STEPS:
        return

    def recent(name: str, count: int = RECENT) -> float:
        values = [row[name] for row in rows if name in row][-count:]
        return fmean(values) if len(values) == count else float("nan")

    positive, negative = recent("similarity/positive"), recent("similarity/negative")
    if negative > 0.98 or recent("geometry/effective_rank", 1) < 1.5:
        yield (
            "The embeddings have collapsed: all images map to nearly one point. Try a lower "
            "optimizer.lr, a lower head.temperature or more negatives."
        )
    elif positive - negative < 0.02:
        yield (
            "The loss is stuck at chance: positives are no closer than negatives. Check with "
            "`contrastive views` that views still show the image, and try another optimizer.lr."
        )
    if recent("similarity/positive_first") > 0.99:
        yield (
            "The task is too easy: the positive nearly always ranks first, so little is left to "
            "learn. Try stronger augmentation, or more negatives with batch_size or noise=queue."
        )
    low, high = sorted([recent("head/positive_error"), recent("head/negative_error")])
    if high > 0.1 and high > 5 * low:
        yield (
            "NCE's positives and negatives are far out of balance, so Z is far from its optimum "
            "and one side gets nearly all the gradient. Try head.log_z=learned or moving_average."
        )
    if recent("speed/data_wait") > 0.3:
        yield (
            "Data loading is the bottleneck: over 30% of the time goes on waiting for it. Try more "
            "data.workers, or data.cache=disk or memory."
        )


def from_results(results: Mapping[str, Any]) -> Iterator[str]:
    """Judged on the validation images, by the mean of the three probes."""
    trained, untrained = results["validation"], results["baselines"]["untrained"].get("validation")
    if trained and untrained and fmean(trained.values()) <= fmean(untrained.values()):
        yield (
            "The result is no better than the untrained encoder. Try more epochs, and check with "
            "`contrastive views` that the views keep what tells the classes apart."
        )
