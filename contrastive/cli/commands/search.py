"""`contrastive search`: the nearest items to a query or, without one, the closest pairs."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from contrastive.cli.job import Job
from contrastive.cli.parts import choose_device, in_pixel_format, named_encoder
from contrastive.cli.results import result_paths
from contrastive.errors import UserError
from contrastive.modalities.image.pixel_format import AUTO, PixelFormat
from contrastive.models.loading import load_encoder
from contrastive.runtime.files import write_csv, write_text
from contrastive.runtime.terminal import say, warn
from contrastive.search import Embeddings, read_embeddings
from contrastive.search.matches import HEADER, find_matches
from contrastive.search.page import search_page
from contrastive.search.queries import (
    Model,
    choose_tower,
    encode_query,
    encoder_warnings,
    image_source,
    tower_kinds,
)


def run(job: Job) -> None:
    config = job.config
    if config.input is None:
        raise UserError(
            "Nothing to search. Name the output of `contrastive embed`: input=features.npz."
        )
    table, page = result_paths(job, HEADER, config.input, config.query)
    collection = read_embeddings(config.input)
    queries, warnings, pixel_format = _queries(job, collection)
    device = choose_device(config.trainer.accelerator)
    limits = config.top, config.min_similarity, config.nearest_only
    found = find_matches(collection, queries, *limits, device)
    warnings += found.warnings
    for warning in warnings:
        warn(warning)

    write_csv(table, found.table())
    write_text(
        page, search_page(found, Path(config.input).name, table.name, warnings, pixel_format)
    )
    what = "pairs" if queries is None else "matches"
    say(f"Wrote {len(found.pairs):,} {what} to {table}\nPage: {page}")


def _queries(job: Job, collection: Embeddings) -> tuple[Embeddings | None, list[str], PixelFormat]:
    """The encoded queries, any doubts about their encoder, and how that reads image files."""
    config, query = job.config, job.config.query
    if query is None:
        return None, [], AUTO
    has_encoder = config.checkpoint is not None or job.sets("encoder")
    if query.lower().endswith(".npz" if has_encoder else (".npz", ".npy")):
        return read_embeddings(query), [], AUTO
    kinds = tower_kinds(config.checkpoint) if config.checkpoint else {}
    load = _loader(job, has_towers=bool(kinds))
    tower = config.tower or (choose_tower(query, kinds, collection.tower) if kinds else None)
    queries = encode_query(query, load(tower), config.data.max_unreadable)
    by = f", encoded by the {tower} tower" if len(kinds) == 2 else ""  # an export has no side
    say(f"Queries: {len(queries.names):,} ({load(tower).kind}){by}.")
    if len(kinds) == 1 or (kinds and collection.tower is None):
        return queries, [], AUTO  # the tower that made the collection is not at hand
    searched = load(collection.tower if kinds else None)
    pixel_format = getattr(getattr(searched, "encoder", searched), "pixel_format", AUTO)
    return queries, encoder_warnings(collection, searched), pixel_format


def _loader(job: Job, has_towers: bool) -> Callable[[str | None], Model]:
    """Gives each tower, or the one encoder, and loads it only once."""
    config = job.config

    @cache
    def load(tower: str | None) -> Model:
        if config.checkpoint and (has_towers or tower):
            model = load_encoder(config.checkpoint, tower=tower)
        else:
            model = named_encoder(job, in_pixel_format(job, image_source(config.query)))
        return model.to(choose_device(config.trainer.accelerator))

    return load
