"""Encoding the items of a column of pairs, with the work shared between processes."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn.functional import normalize

from contrastive.data.batch import Features, Items
from contrastive.data.loading import load_batches
from contrastive.data.pairs.pair_set import Column
from contrastive.evaluation.features import batch_size_for, centre_crops
from contrastive.modalities.image.batch import Batch
from contrastive.models.statistics import evaluating
from contrastive.runtime import distributed
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import track

ITEMS_AT_ONCE = {"text": 256, "other": 4096}


def device_of(module: torch.nn.Module) -> torch.device:
    return next((t.device for t in (*module.parameters(), *module.buffers())), torch.device("cpu"))


def features_of(encoder: Any, items: Items) -> Tensor:
    """(N, D) features of one side of a batch, without augmentation."""
    device = device_of(encoder)
    if isinstance(items, Features):
        return items.values.to(device)
    if isinstance(items, Batch):
        if items.pixels.is_floating_point():
            items = items._replace(pixels=(255 * items.pixels).round().clamp(0, 255).byte())
        return encoder.encode_pixels(centre_crops(items, encoder.image_size))
    inputs = encoder.prepare(items)
    return encoder.features(inputs.to(device) if isinstance(inputs, Tensor) else inputs)


def vectors_of(network: Any, items: Items) -> Tensor:
    """(N, d) unit vectors, as `load_encoder` gives them. An id unseen in training gets zeros."""
    features = features_of(network.encoder, items).to(device_of(network))
    vectors = normalize(network.projector(features).float(), dim=1)
    if network.encoder.kind == "id":
        vectors = vectors * (network.encoder.prepare(items) >= 0)[:, None].to(vectors)
    return vectors


@torch.no_grad()
def embed_items(network: Any, column: Column, numbers: Tensor, project: bool = True) -> Tensor:
    """The unit vectors, or else the features, of a column's items. They are float32, on the CPU.

    Every process must call this, and each receives all rows.
    """
    ranks, rank = distributed.world_size(), distributed.rank()
    size = ITEMS_AT_ONCE.get(column.kind, ITEMS_AT_ONCE["other"])
    size = size if column.images is None else batch_size_for(network.encoder)
    rounds = numbers.split(size * ranks)
    # The last round is padded so that ranks agree in shape. The padding is dropped below.
    own = [
        torch.cat([ids, ids[-1:].repeat(-len(ids) % ranks)]).chunk(ranks)[rank] for ids in rounds
    ]
    batches = (
        map(column.__getitem__, own) if column.images is None else load_batches(column.images, own)
    )
    parts = []
    with evaluating(network):
        for ids, items in zip(
            rounds, track(batches, f"Encoding {column.heading}", len(own)), strict=True
        ):
            rows = vectors_of(network, items) if project else features_of(network.encoder, items)
            parts.append(distributed.gather(rows.float())[: len(ids)].cpu())
    return torch.cat(parts)


def frozen_features(network: Any, column: Column, folder: Path | None) -> Features:
    """What a frozen encoder makes of every item. It is kept in `folder` for the next run."""
    file = folder and _cache_file(network.encoder, column, folder)
    features = None
    if file:
        with suppress(OSError, SafetensorError, KeyError):
            saved = load_file(file)
            is_whole = saved["sum"].equal(_checksum(saved["features"]))
            features = saved["features"].clone() if is_whole else None
    # Machines may not share the folder, and all of them encode or none does.
    if distributed.largest(int(features is None)) or features is None:
        features = embed_items(network, column, torch.arange(len(column)), project=False)
        if file and distributed.rank() == 0:
            with suppress(OSError), atomic_write(file) as opened:
                opened.write(save({"features": features, "sum": _checksum(features)}))
    return Features(features)


def _cache_file(encoder: Any, column: Column, folder: Path) -> Path | None:
    """Named by all that the features depend on; None for a backbone whose code is the user's."""
    described = encoder.description()
    if described.get("architecture", True) is None:
        return None
    device = device_of(encoder).type
    precision = torch.is_autocast_enabled(device) and str(torch.get_autocast_dtype(device))
    stored = column.images and column.images[[0]].pixels.shape
    facts = [described, column.digest, stored, device, precision, torch.__version__]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return folder / "features" / f"{digest.hexdigest()[:32]}.safetensors"


def _checksum(features: Tensor) -> Tensor:
    return torch.tensor(list(hashlib.sha256(features.numpy().data).digest()), dtype=torch.uint8)
