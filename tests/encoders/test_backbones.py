import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torchvision.transforms import v2

from contrastive import load_encoder
from contrastive.encoders import export_tower, from_timm, from_torchvision, small_cnn
from contrastive.errors import UserError
from contrastive.modalities.image.encoders.resizing import centre_crop


def pixels(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("factory", "name", "width"),
    [
        (from_torchvision, "resnet18", 512),
        (from_torchvision, "mobilenet_v3_small", 1024),
        (from_timm, "test_vit", 64),
        (from_timm, "mobilenetv3_small_050", 1024),
    ],
)
def test_an_export_gives_the_same_features(tmp_path, factory, name, width):
    encoder, images = factory(32, name).eval(), pixels(2, 3, 40, 50)
    export_tower(encoder, tmp_path / "e.safetensors")
    assert encoder(images).shape == (2, width)
    torch.testing.assert_close(load_encoder(tmp_path / "e.safetensors")(images), encoder(images))


def test_a_torchvision_transformer_takes_the_image_size():
    assert from_torchvision(64, "vit_b_32").eval()(pixels(1, 3, 70, 64)).shape == (1, 768)


def test_timm_brings_its_own_normalisation():
    assert from_timm(32, "test_vit").description()["mean"] == [0.5, 0.5, 0.5]


@pytest.mark.parametrize(("size", "kernel"), [(32, 3), (64, 7)])
def test_the_stem_suits_the_images_and_is_recorded(tmp_path, size, kernel):
    export_tower(from_torchvision(size, "resnet18", stem="auto"), tmp_path / "e.safetensors")
    assert load_encoder(tmp_path / "e.safetensors").backbone.conv1.kernel_size == (kernel, kernel)


def test_pretrained_weights_are_loaded(monkeypatch):
    weights = torchvision.models.resnet18().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: weights)
    encoder = from_torchvision(32, "resnet18", pretrained=True, stem="auto")
    assert torch.equal(encoder.backbone.conv1.weight, weights["conv1.weight"])


def test_a_failed_download_is_explained(monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", offline)
    with pytest.raises(UserError, match=r"no route.*network"):
        from_torchvision(32, "resnet18", pretrained=True)


@pytest.mark.parametrize("shape", [(16, 16), (9, 9), (37, 23), (20, 77), (16, 21)])
def test_preprocessing_is_torchvisions(shape):
    images = pixels(2, 3, *shape)
    assert torch.equal(centre_crop(images, 16), v2.CenterCrop(16)(v2.Resize(16)(images)))


@pytest.mark.parametrize(
    "images", [torch.rand(2, 3, 8, 8), pixels(2, 8, 8, 3), pixels(3, 8, 8), []]
)
def test_wrong_images_are_refused(images):
    with pytest.raises(UserError, match="images"):
        small_cnn(8)(images)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_never_runs_code(tmp_path):
    torch.save({"format_version": 1, "encoder": Trap(tmp_path / "ran")}, tmp_path / "a.ckpt")
    with pytest.raises(UserError, match="could run code"):
        load_encoder(tmp_path / "a.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ({"family": "os.system"}, "never imported"),
        ({"family": "timm", "name": "local-dir:elsewhere"}, "no model"),
    ],
)
def test_a_file_can_only_name_built_in_architectures(tmp_path, architecture, message):
    encoder = small_cnn(8)
    encoder.architecture = architecture
    export_tower(encoder, tmp_path / "e.safetensors")
    with pytest.raises(UserError, match=message):
        load_encoder(tmp_path / "e.safetensors")


@pytest.mark.parametrize(("version", "message"), [(99, "Upgrade"), (None, "not written by")])
def test_foreign_and_newer_files_are_refused(tmp_path, version, message):
    torch.save({"format_version": version}, tmp_path / "a.ckpt")
    save_file({}, tmp_path / "a.safetensors", {"format_version": "99"} if version else None)
    assert load_file(tmp_path / "a.safetensors") == {}
    for name in ("a.ckpt", "a.safetensors"):
        with pytest.raises(UserError, match=message):
            load_encoder(tmp_path / name)
