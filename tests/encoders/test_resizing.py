import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from contrastive.modalities.image.encoders.resizing import (
    FILTERS,
    Resizing,
    centre_crop,
    portable_centre_crop,
)

SIDES = st.integers(2, 90)
ZOOMS, FLAGS = st.sampled_from([1, 8 / 7]), st.booleans()
WAYS = st.builds(Resizing, FLAGS, ZOOMS, st.sampled_from(list(FILTERS)), FLAGS)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.tuples(SIDES, SIDES), st.tuples(SIDES, SIDES), st.sampled_from([1, 3, 13]), WAYS)
def test_matrices_give_the_levels_of_torchs_uint8_kernel(shape, size, bands, how):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (1, bands, *shape), generator=generator, dtype=torch.uint8)
    expected = centre_crop(images, size, how=how).float()
    assert torch.equal(portable_centre_crop(images, size, how), expected)
