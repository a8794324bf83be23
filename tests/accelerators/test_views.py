import pytest
import torch

from contrastive.augment import Erase, Solarize
from contrastive.cli.building.build import build
from tests.learners import compose
from tests.simulated import SimulatedDevice

PRESETS = ["simclr", "byol", "multi_crop", "digits", "grey"]


def make_views(preset, size):
    return build(compose(f"augment={preset}").augment, size=size)


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("preset", PRESETS)
def test_views_on_a_device_are_the_cpus(kind, preset):
    views, pixels = make_views(preset, 16), torch.randint(256, (12, 3, 24, 20)).byte()
    views.pipelines[0].operations += [erase := Erase(), Solarize()]
    views.pipelines[0].draws += [1 + erase.draws, 1]
    with SimulatedDevice(kind) as simulated:
        made = views(pixels.to(simulated.device), seeded())
        assert all(view.device == simulated.device for view in made)
        made = [view.cpu() for view in made]
    torch.testing.assert_close(made, views(pixels, seeded()))


def test_512_images_send_under_a_megabyte_of_pinned_parameters_and_never_wait():
    views = make_views("simclr", 224)
    with SimulatedDevice() as gpu:
        pixels = torch.zeros(8, 1, 256, 256, dtype=torch.uint8, device=gpu.device)
        views(pixels, seeded())
    assert 0 < gpu.costs.bytes_sent * 512 / len(pixels) < 1e6
    assert (gpu.costs.pageable_copies, gpu.costs.syncs) == ([], [])
