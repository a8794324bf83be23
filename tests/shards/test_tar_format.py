import io
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrastive.data.shards.tar_format import BadTar, read_members

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def archive(members, form=tarfile.PAX_FORMAT, **pax):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size, member.pax_headers = len(content), pax
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def members_of(data):
    return [(name, content) for name, content, _ in read_members(io.BytesIO(data))]


@seeded
@given(
    st.lists(st.tuples(st.text("aé =\n", min_size=1, max_size=150), st.binary()), max_size=4),
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
)
def test_what_tarfile_writes_is_read_exactly(members, form):
    assert members_of(archive(members, form, comment="x\n13 path=other\n")) == members


@seeded
@given(st.integers(0, 3071))
def test_a_cut_archive_is_refused(length):
    with pytest.raises(BadTar):
        members_of(archive([("é" * 80, b"a" * 600), ("b", b"")])[:length])


def test_a_member_larger_than_its_file_takes_no_memory(tmp_path):
    member = tarfile.TarInfo("a.jpg")
    member.size = 8**11 - 1
    (tmp_path / "a.tar").write_bytes(member.tobuf() + b"abc")
    with (tmp_path / "a.tar").open("rb") as file, pytest.raises(BadTar, match="at byte 515"):
        next(read_members(file))
    large = [("a.npy", b"a" * (2 << 20))]
    assert members_of(archive(large)) == large


def test_a_sparse_member_is_refused():
    with pytest.raises(BadTar, match="sparse"):
        members_of(archive([("a.npy", b"a")], **{"GNU.sparse.major": "1"}))
