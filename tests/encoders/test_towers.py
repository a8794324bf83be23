"""Vector and id encoders, towers as files, and the config groups that build them."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

from contrastive import load_encoder
from contrastive.cli.building.encoders import EncoderMaker
from contrastive.cli.config.configure import Configurator
from contrastive.data import Digits, TableItems
from contrastive.encoders import (
    MLP,
    IdEncoder,
    Tower,
    VectorEncoder,
    describe_tower,
    export_tower,
    from_transformers,
    small_cnn,
    text_encoder,
)
from contrastive.errors import UserError
from contrastive.runs.checkpoints import write_checkpoint
from tests.runs import ROOT
from tests.tiny_models import tiny_model

FIXTURES = ROOT / "tests" / "fixtures"
ITEMS = {
    "image": [torch.arange(3 * 20 * w).view(3, 20, w).byte() for w in (16, 20, 31)],
    "text": ["a red cat", "dog", "a bird flies far away"],
    "vector": np.array([[1.0, 5, 100], [2, 5, 300], [6, 5, 200]]),
    "id": ["007", "7", "x"],
}


def make_tower(kind, folder):
    encoder = {
        "image": lambda: from_transformers(16, tiny_model("dinov2", folder)),
        "text": lambda: text_encoder(tiny_model("bert", folder)),
        "vector": lambda: VectorEncoder.standardizing(ITEMS["vector"], width=16),
        "id": lambda: IdEncoder(ITEMS["id"], width=16),
    }[kind]()
    tower = Tower(encoder, MLP(16, [8], 4, dropout=0.1, standardize=True))
    tower(ITEMS[kind])  # moves BatchNorm's statistics
    return tower.eval()


def save_run(path, **towers):
    first = {id(tower): name for name, tower in reversed(towers.items())}
    model = nn.ModuleDict({name: towers[name] for name in first.values()})
    described = {name: describe_tower(t, f"{first[id(t)]}.") for name, t in towers.items()}
    write_checkpoint({"towers": described, "state_dict": model.state_dict()}, path)
    return path


@pytest.mark.parametrize("kind", ITEMS)
def test_a_tower_comes_back_from_a_checkpoint_and_an_export_alone(kind, tmp_path):
    tower, other = make_tower(kind, tmp_path / "model"), make_tower("id", None)
    expected = tower(ITEMS[kind])
    torch.testing.assert_close(expected.norm(dim=1), torch.ones(3))
    run = save_run(tmp_path / "run.ckpt", query=other, key=tower)
    shutil.rmtree(tmp_path / "model", ignore_errors=True)

    loaded = load_encoder(run, tower="key")
    export_tower(loaded, file := tmp_path / "key.safetensors")
    assert torch.equal(loaded(ITEMS[kind]), expected)
    assert torch.equal(load_encoder(file)(ITEMS[kind]), expected)


@pytest.mark.parametrize("kind", ITEMS)
def test_towers_in_their_first_format_still_open(kind):
    expected = json.loads((FIXTURES / "towers_v2" / "vectors.json").read_text())[kind]
    tower = load_encoder(FIXTURES / "towers_v2" / f"{kind}.safetensors")
    torch.testing.assert_close(tower(ITEMS[kind]), torch.tensor(expected), atol=1e-4, rtol=0)


def test_an_image_tower_in_onnx_has_its_projector(tmp_path):
    import onnxruntime

    tower = Tower(small_cnn(8, [4], [2]), MLP(8, [8], 3)).eval()
    images = torch.randint(256, (3, 3, 8, 8), dtype=torch.uint8)
    export_tower(tower, tmp_path / "tower.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "tower.onnx")
    found = session.run(None, {"images": images.numpy()})[0]
    torch.testing.assert_close(torch.from_numpy(found), tower(images))


def test_only_different_towers_need_choosing(tmp_path):
    ids, vectors = make_tower("id", None), make_tower("vector", None)
    assert load_encoder(save_run(tmp_path / "a.ckpt", query=vectors, key=vectors)).kind == "vector"
    run = save_run(tmp_path / "b.ckpt", query=ids, key=vectors)
    with pytest.raises(UserError, match="tower=query or tower=key"):
        load_encoder(run)
    with pytest.raises(UserError, match="query or key, not 'left'"):
        load_encoder(run, tower="left")
    with pytest.raises(UserError, match="not trained on pairs"):
        load_encoder(FIXTURES / "run_v1", tower="key")
    with pytest.raises(UserError, match=r"End the name in \.safetensors\."):
        export_tower(ids, tmp_path / "ids.onnx")


def test_a_projector_of_the_users_own_is_passed_in(tmp_path):
    tower = Tower(IdEncoder(["a"], width=4), nn.PReLU(init=0.7))
    run = save_run(tmp_path / "run.ckpt", query=tower, key=tower)
    with pytest.raises(UserError, match="projector="):
        load_encoder(run)
    assert torch.equal(load_encoder(run, projector=nn.PReLU())(["a"]), tower(["a"]))


def test_ids_are_text_and_an_unseen_one_gets_nobodys_row(capsys):
    tower = make_tower("id", None)
    vectors = tower(["007", "7", "07", "7"])
    assert not torch.allclose(vectors[0], vectors[1])
    assert torch.equal(vectors[1], vectors[3])
    assert not vectors[2].any()
    assert "1 of 4 ids, such as '07', were not seen" in capsys.readouterr().out
    tower.encoder(["07"]).sum().backward()
    assert not tower.encoder.backbone.weight.grad.any()
    with pytest.raises(UserError, match="item 0 is of type int"):
        tower([7])


def test_vectors_are_standardised_by_the_training_columns():
    encoder = VectorEncoder.standardizing(ITEMS["vector"], hidden=None)
    x = ITEMS["vector"]
    expected = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)
    np.testing.assert_allclose(encoder(x), expected, atol=1e-6)
    assert encoder.frozen


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([[1, 2, 3], [1, 2]], "all of one length"),
        ([[1, 2]], "of 3 numbers, not 2"),
        ([1, 2, 3], "one in each row"),
        ([[1, 2, 3], [1, float("nan"), 3]], "Vector 1 holds a NaN"),
    ],
)
def test_bad_vectors_are_named(vectors, message):
    with pytest.raises(UserError, match=message):
        VectorEncoder(3)(vectors)


def configured(kind, option, *overrides):
    words = ["data=pairs", "data.image_size=16", f"key_encoder={option}", *overrides]
    job = Configurator("train", []).job(words)
    cells = ITEMS[kind].tolist() if kind == "vector" else ITEMS[kind]
    column = (Digits() if kind == "image" else TableItems.of(cells, kind)).column
    return EncoderMaker(job, "key_encoder", column).finished(lambda: ITEMS[kind])


@pytest.mark.parametrize(
    ("kind", "option"),
    [*[(kind, "auto") for kind in ("vector", "id")], ("vector", "mlp"), ("id", "ids")],
)
def test_each_option_builds_an_encoder_that_can_be_frozen(kind, option):
    encoder = configured(kind, option, "key_encoder.freeze=all", "key_encoder.lr_scale=0.5")
    assert (encoder.kind, encoder.frozen, encoder.lr_scale) == (kind, True, 0.5)
    assert not encoder(ITEMS[kind]).requires_grad


def test_image_options_take_the_datas_size_or_their_own():
    assert configured("image", "auto").image_size == 16
    assert configured("image", "small_cnn", "key_encoder.image_size=24").image_size == 24


def test_transformers_gives_each_column_its_half_of_clip(tmp_path):
    name = f"key_encoder.name={tiny_model('clip', tmp_path)}"
    for kind in ("image", "text"):
        assert configured(kind, "transformers", name)(ITEMS[kind]).shape == (3, 12)


@pytest.mark.parametrize(("kind", "option"), [("text", "ids"), ("id", "resnet18")])
def test_an_encoder_for_another_kind_is_refused(kind, option):
    with pytest.raises(UserError, match=f"the key column holds {kind}s"):
        configured(kind, option)
