"""WebDataset shards: a sample is a run of members that share a name up to its first dot."""

import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import numpy as np

from contrastive.data.notices import some
from contrastive.data.shards.shard import Place, Sample, Shard
from contrastive.data.shards.tar_format import RECORD, BadTar, read_members
from contrastive.errors import UserError
from contrastive.modality import names_a_file

BLOCK_BYTES = 4 << 20
SAMPLES_PEEKED = 100
ANY_IMAGE = "image"  # the field of whichever member is the image, so that formats may be mixed
NOT_A_SAMPLE = re.compile(r"__[^/]*__(/|$)|(.*/)?\.[^/]*$")  # metadata, and hidden files

Members = dict[str, bytes]  # one sample's contents, by the rest of their names


class TarShard(Shard):
    """A field is a member's ending, such as `txt`, or a key of the JSON member: `json.url`.

    A place is a sample's start and end, in records of 512 bytes.
    """

    noun = "member"

    def fields(self) -> list[str]:
        return self._first_fields

    @cached_property
    def _first_fields(self) -> list[str]:
        fields: dict[str, None] = {}
        for key, _, members in islice(self._samples(), SAMPLES_PEEKED):
            fields |= dict.fromkeys(members)
            if isinstance(record := self._cell(key, members, "json"), dict):
                fields |= dict.fromkeys(f"json.{name}" for name in record)
        return list(fields)

    def image_field(self) -> str | None:
        is_found = any(_is_image(field) for field in self.fields() if not field.startswith("json."))
        return ANY_IMAGE if is_found else None

    def scan(self, fields: Mapping[str, str]) -> Iterator[Sample]:
        first = next(iter(fields.values()))
        seen: dict[str, set[str]] = {}
        for key, place, members in self._samples():
            if key in seen and seen[key].isdisjoint(members):
                raise UserError(
                    f"In {self.path}, the members of the sample {key} are not next to each other. "
                    "Pack it again in the order of their names, as with tar --sort=name."
                )
            seen[key] = set(members)
            cells = {role: self._cell(key, members, field) for role, field in fields.items()}
            ending = self._image_member(key, members) if first == ANY_IMAGE else first
            name = f"{key}.{ending}" if ending in members else key
            yield Sample(name, place, place[0] * RECORD // BLOCK_BYTES, cells)

    def read(self, place: Place, field: str, blocks_kept: int) -> Any:
        start, end = place[0] * RECORD, place[1] * RECORD
        try:
            file = _open(self)
            data = os.pread(file.fileno(), end - start, start)  # workers share a file's position
            self.check_unchanged(file.fileno())
            for key, _, members in _group(read_members(io.BytesIO(data), end - start)):
                return self._cell(key, members, field)
        except (OSError, BadTar) as error:
            raise self.damaged(getattr(error, "strerror", error)) from error
        raise self.damaged(f"there is no sample at byte {start:,} any more")

    def _samples(self) -> Iterator[tuple[str, Place, Members]]:
        try:
            with self.path.open("rb", buffering=1 << 16) as file:
                yield from _group(read_members(file))
                self.check_unchanged(file.fileno())
        except (OSError, BadTar) as error:
            raise self.damaged(getattr(error, "strerror", error)) from error

    def _cell(self, key: str, members: Members, field: str) -> Any:
        if field == ANY_IMAGE:
            return members.get(self._image_member(key, members))
        if field.startswith("json.") and field not in members:
            record = self._cell(key, members, "json")
            return record.get(field.removeprefix("json.")) if isinstance(record, dict) else None
        if field not in members:
            return None
        try:
            return _decoded(members[field], field.rpartition(".")[2])
        except (ValueError, EOFError) as error:
            raise self.damaged(f"its member {key}.{field} is damaged ({error})") from error

    def _image_member(self, key: str, members: Members) -> str:
        images = [field for field in members if _is_image(field)]
        if len(images) > 1:  # a photo beside its mask.png or its embedding
            images = [field for field in images if "." not in field and field != "npy"] or images
        if len(images) > 1:
            raise UserError(
                f"In {self.path}, the sample {key} has the images {some(images)}. Name one in "
                "data.columns.image (for pairs, in data.query or data.key). If they are not one "
                "sample, rename them: a sample's name ends at its first dot."
            )
        return images[0] if images else ANY_IMAGE


def _group(files: Iterator[tuple[str, bytes, int]]) -> Iterator[tuple[str, Place, Members]]:
    key, start, end = "", 0, 0
    members: Members = {}
    for name, content, position in files:
        dot = name.find(".", name.rfind("/") + 1)
        if dot < 0 or NOT_A_SAMPLE.match(name):
            continue
        field = name[dot + 1 :].lower()
        if members and (name[:dot] != key or field in members):
            yield key, (start // RECORD, end // RECORD), members
            start, members = end, {}
        key, members[field], end = name[:dot], content, position
    if members:
        yield key, (start // RECORD, end // RECORD), members


def _decoded(content: bytes, ending: str) -> Any:
    """Never a pickle, which could run code."""
    if ending == "json":
        return json.loads(content)
    if ending == "npy":
        array = np.load(io.BytesIO(content), allow_pickle=False)
        return array.tolist() if array.ndim < 2 else content
    return content if _is_image(ending) else content.decode("utf-8-sig", errors="replace")


@lru_cache(maxsize=1024)
def _is_image(field: str) -> bool:
    return names_a_file(f".{field}") or field in ("img", ANY_IMAGE)


@lru_cache(maxsize=256)
def _open(shard: TarShard) -> "_OpenFile":
    return _OpenFile(shard.path)


class _OpenFile(io.FileIO):
    """Closes when its last user lets go of it, so that a thread in mid-read is safe."""

    def __del__(self) -> None:
        self.close()
