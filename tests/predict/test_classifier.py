"""The saved probe labels images exactly as the evaluation did."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from contrastive.data import Folder, load_data
from contrastive.encoders import export_tower, load_encoder, plain_cnn
from contrastive.errors import UserError
from contrastive.evaluation.features import encode
from contrastive.evaluation.probes import evaluate
from contrastive.predict import Classifier, load_classifier
from contrastive.predict.saving import save_classifier
from tests.runs import ROOT, noise_images

FIXTURES = ROOT / "tests" / "fixtures"
KINDS = {  # each file's pixels and ending, by its number
    "large JPEGs": lambda i: (noise_images(1, i, (40 + 3 * i, 170 - 2 * i, 3))[0], "jpg"),
    "small, mixed": lambda i: (noise_images(1, i, (5 + i % 6, 9, 3))[0], "png"),
    "one shape": lambda i: (noise_images(1, i, (7, 11, 3))[0], "png"),
    "grey": lambda i: (noise_images(1, i, (20 + i, 30))[0], "png"),
    "12 bits": lambda i: (noise_images(1, i, (20, 30))[0].astype(np.uint16) * (4 + i % 9), "tif"),
}


def probed(root, kind, size=8, **options):
    for i in range(45):
        pixels, ending = KINDS[kind](i)
        (root / "abc"[i % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / "abc"[i % 3] / f"{i}.{ending}")
    data = load_data(Folder(root), image_size=size, test_fraction=0.4, **options)
    encoder, probes = plain_cnn(size, channels=[4, 8], strides=[1, 2]), []
    results = evaluate(encoder, None, data, probes.append)
    save_classifier(Classifier.from_probe(probes[0], encoder, data), root / "probe.safetensors")
    return encoder, data, probes[0], results


@pytest.mark.parametrize(
    ("kind", "size"), [*((kind, 8) for kind in KINDS), ("large JPEGs", (8, 20))], ids=str
)
def test_the_test_split_gets_the_probes_own_outputs(kind, size, tmp_path):
    encoder, data, probe, results = probed(tmp_path, kind, size)
    classifier = load_classifier(tmp_path)
    found, rows = classifier.predict(Folder(tmp_path)), data.test.rows.tolist()
    right = [found.labels[row] == found.source.paths[row][0] for row in rows]
    assert sum(right) / len(right) == results["linear_top1"]
    logits = encode(encoder, [data.test]) @ probe.model.weight + probe.model.bias
    expected = (logits / classifier.temperature).softmax(1).amax(1)
    assert found.confidence[rows].tolist() == pytest.approx(expected.tolist(), abs=2e-4)
    assert [found.labels[row] for row in rows] == ["abc"[i] for i in logits.argmax(1)]
    assert classifier.calibration_images == len(data.validation) > 0


def test_without_validation_images_nothing_is_calibrated(tmp_path):
    probed(tmp_path, "one shape", validation_fraction=0)
    classifier = load_classifier(tmp_path)
    assert (classifier.temperature, classifier.calibration_images) == (1, 0)


def test_the_file_also_opens_as_an_encoder(tmp_path):
    encoder = probed(tmp_path, "one shape")[0].eval()
    images = torch.from_numpy(noise_images(3, shape=(3, 8, 8)))
    loaded = load_encoder(tmp_path / "probe.safetensors")
    torch.testing.assert_close(loaded(images), encoder(images))


def test_version_1_gives_what_it_gave_when_saved():
    images = torch.from_numpy(np.load(FIXTURES / "features_v1.npz")["images"])
    then = json.loads((FIXTURES / "probe_v1.json").read_text())
    classifier = load_classifier(FIXTURES / "probe_v1.safetensors")
    found = classifier.predict(torch.utils.data.TensorDataset(images))
    assert found.labels == then["labels"]
    assert found.confidence.tolist() == pytest.approx(then["confidence"], abs=1e-3)


def test_other_files_are_refused_with_a_remedy(tmp_path):
    file, fixture = tmp_path / "probe.safetensors", FIXTURES / "probe_v1.safetensors"
    export_tower(load_encoder(fixture), file)
    for path in (file, FIXTURES / "run_v1", FIXTURES / "run_v1" / "checkpoints" / "last.ckpt"):
        with pytest.raises(UserError, match=r"no saved probe.*contrastive probe checkpoint="):
            load_classifier(path)
    with pytest.raises(UserError, match="There is no"):
        load_classifier(tmp_path / "missing")
    file.write_bytes(fixture.read_bytes()[:-10])
    with pytest.raises(UserError, match="damaged"):
        load_classifier(tmp_path)
    with safe_open(fixture, "pt") as saved:
        metadata = saved.metadata() | {"probe": json.dumps({"format_version": 99})}
    save_file(load_file(fixture), file, metadata)
    with pytest.raises(UserError, match="Upgrade contrastive"):
        load_classifier(tmp_path)
