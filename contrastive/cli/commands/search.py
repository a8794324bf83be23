"""`contrastive search`: the nearest items to a query or, without one, the closest pairs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from contrastive.cli.building.data import data_options
from contrastive.cli.building.encoders import prompted
from contrastive.cli.building.models import digests_of, named_model, ready_model, saved_model
from contrastive.cli.job import Job, table_and_page
from contrastive.devices import choose_device
from contrastive.errors import UserError
from contrastive.modalities.published import published_kinds
from contrastive.modality import modality_of
from contrastive.models.loading import saved_digests, saved_kinds
from contrastive.models.tower import Tower, encoder_of, narrowed
from contrastive.runs.checkpoints import read_run
from contrastive.runtime.terminal import counted, say, warn
from contrastive.search import Embeddings, read_embeddings
from contrastive.search.matches import find_matches, saved_match_model
from contrastive.search.page import search_page
from contrastive.search.queries import (
    REMEDY,
    check_encoder,
    check_reading,
    choose_tower,
    encode_queries,
    list_queries,
)


def run(job: Job) -> None:
    config = job.config
    if config.input is None:
        raise UserError(
            "Nothing to search. Name the output of `contrastive embed`: input=features.npz."
        )
    table, page = table_and_page(job)
    collection = read_embeddings(config.input)
    queries, encoder = _queries(job, collection)
    device = choose_device(config.trainer.accelerator)
    limits = config.top, config.min_similarity, config.nearest_only
    fitted = None
    if queries and config.checkpoint and _are_of_run(job, collection, queries):
        fitted = saved_match_model(config.checkpoint, queries.tower, collection.tower)
    model, doubts = fitted or (None, [])
    found = find_matches(collection, queries, *limits, device, model, config.min_probability)
    warnings = [*found.warnings, *doubts]
    for warning in warnings:
        warn(warning)

    table.write_csv(found.table())
    page.write(search_page(found, Path(config.input).name, table.path.name, warnings, encoder))
    if queries and (found.unanswered or config.min_probability is not None):
        say(f"No answer for {found.unanswered:,} of {len(queries.names):,} queries.")
    noun = ("pair", "pairs") if queries is None else ("match", "matches")
    say(f"Wrote {counted(len(found.pairs), *noun)} to {table.path}\nPage: {page.path}")


def _are_of_run(job: Job, *sides: Embeddings) -> bool:
    """A probability holds only for the weights, width and prompts with which it was fitted."""
    if any(side.width for side in sides) or any(map(job.sets, ("prompts.query", "prompts.key"))):
        return False
    digests = saved_digests(job.config.checkpoint)
    return not any(side.is_of_other_weights(digests) for side in sides)


def _queries(job: Job, collection: Embeddings) -> tuple[Embeddings | None, Any]:
    """The encoded queries, and the encoder that reads files."""
    config, query, path = job.config, job.config.query, job.config.checkpoint
    if query is None:
        return None, None
    has_encoder = path is not None or job.sets("encoder") or config.model
    if query.lower().endswith(".npz" if has_encoder else (".npz", ".npy")):
        queries = read_embeddings(query)
        if config.check_encoder and collection.is_of_other_weights(queries.digests):
            raise UserError(f"{query} and the collection were encoded with other weights. {REMEDY}")
        return queries, None
    kinds: dict[Any, str] = saved_kinds(path) if path else {None: collection.kind}
    if config.model:
        reads = published_kinds(config.model)
        kinds = {"query": reads[0], "key": reads[-1]}
    tower = config.tower or choose_tower(query, kinds, collection.tower)
    saved = path and saved_model(job, path, tower)
    modality = modality_of(saved.kind if path else kinds.get(tower, collection.kind))
    encoding = config.data.encoding
    if not job.sets("data.encoding"):  # the run's was that of its own table
        encoding = None
    data = read_run(path).get("settings", {}).get("data", {}) if path else {}
    headings = [name for name in (data.get(tower or "input"),) if isinstance(name, str)]
    listed = list_queries(query, modality, saved and encoder_of(saved), encoding, headings)
    model = searched = ready_model(job, maker := named_model(job, listed.column, saved), tower)
    model = narrowed(model, collection.width)
    options = data_options(config)
    queries = replace(encode_queries(listed, model, options), tower=tower)
    by = f", encoded by the {tower} tower" if len(kinds) == 2 else ""  # an export has no side
    say(f"Queries: {len(queries.names):,} ({model.kind}){by}.")
    if path and len(kinds) == 2 and collection.tower not in (None, tower):
        searched = saved_model(job, path, collection.tower)
    if len(kinds) == 2 and collection.tower and searched.kind == collection.kind:
        searched = prompted(config, searched, collection.tower)
    elif config.model and searched.kind == collection.kind:
        searched = maker.model
    if config.check_encoder:
        again = narrowed(searched, collection.width)
        check_encoder(collection, digests_of(job, maker.model), again, options)
        # An exported tower may be the other one of the collection's run.
        is_lone_tower = isinstance(maker.model, Tower) and len(kinds) == 1
        if not collection.digests or (model.kind == collection.kind and not is_lone_tower):
            check_reading(collection, again, options)
    readers = [one for one in (searched, model) if modality_of(one.kind).file_name]
    return queries, encoder_of(readers[0]) if readers else None
