"""What a step offers a new method, and the three methods that are written with it."""

import signal
from functools import partial
from itertools import combinations

import pytest
import torch
from pytorch_lightning import Callback
from torch import nn
from torch.nn.functional import normalize
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from contrastive import NCE, ContrastiveModule, InfoNCE, load_encoder
from contrastive.augment import Affine, ColorJitter, Flip, QuarterTurn, ResizedCrop, Views
from contrastive.cli.building.build import build
from contrastive.cli.config.configure import Configurator
from contrastive.cli.main import main
from contrastive.encoders import (
    MLP,
    Encoder,
    VectorEncoder,
    from_timm,
    from_torchvision,
    from_transformers,
    plain_cnn,
    small_cnn,
    text_encoder,
)
from contrastive.errors import UserError
from contrastive.heads import BYOLLoss, VICRegLoss
from contrastive.methods import AllViews, QueryKey
from contrastive.training.densecl import DenseCL
from tests import runs
from tests.learners import compose
from tests.reference import assert_same_value_and_gradient
from tests.tiny_models import tiny_model
from tests.training.test_extending import LABELS, PIXELS, SGD, fit, images, tiny_cnn

SAME_SPOT = "module._target_=tests.methods.dense_method.SameSpot"


def batches(*given):
    return DataLoader(given, batch_size=None, collate_fn=lambda batch: batch)


def step_of(encoder, batch, **parts):
    """What `extra_losses` is given for a loader's batch."""
    module = ContrastiveModule(encoder, **parts)
    batch, generator = module.task.as_batch(batch, 0, True), torch.Generator().manual_seed(0)
    views = module.learner.plan(batch, generator)
    return module.learner(batch, views, generator, with_outputs=True).outputs


def test_a_method_from_outside_is_swept_probed_and_exported(tmp_path):
    words = *runs.npz_data(tmp_path), SAME_SPOT, "+module.weight=1,2", "seed=0,1", "epochs=1"
    assert main([*runs.arguments(tmp_path / "sweep", *words), "-m"]) == 0
    jobs = [file.parent for file in sorted(tmp_path.glob("sweep/*/metrics.csv"))]
    firsts = sorted(float(runs.curves(job)[0]["train/spot"]) for job in jobs)
    assert len(set(firsts)) == 4 and firsts[2:] == pytest.approx([2 * x for x in firsts[:2]], 1e-4)
    saved = f"checkpoint={jobs[0]}"
    assert main(["probe", saved, *runs.QUIET, f"run_dir={tmp_path / 'probed'}"]) == 0
    assert main(["export", saved, f"output={tmp_path / 'encoder.safetensors'}"]) == 0
    assert load_encoder(tmp_path / "encoder.safetensors")(PIXELS[0].byte()).shape[0] == 8


def test_a_method_from_outside_resumes_after_a_kill_on_two_processes_in_micro_batches(tmp_path):
    words = *runs.npz_data(tmp_path), SAME_SPOT, "+module.weight=2", "micro_batch_size=2"
    words += "trainer.devices=2", "checkpoint_minutes=0"
    kill = runs.fault("Signal", 4, number=int(signal.SIGKILL))

    assert runs.train(tmp_path / "whole", *words) == 0
    assert runs.train(tmp_path / "parts", *words, kill) != 0
    assert 0 < runs.checkpoint(tmp_path / "parts")["global_step"] < 4
    assert runs.train(tmp_path / "parts", *words, "resume=true") == 0
    runs.assert_same_state(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize("method", ["densecl", "byol", "vicreg"])
def test_a_built_in_method_resumes_exactly(tmp_path, method):
    words = *runs.npz_data(tmp_path), f"method={method}"
    assert runs.train(tmp_path / "whole", *words) == 0
    assert runs.train(tmp_path / "parts", *words, "trainer.max_steps=3") == 0
    assert main(["resume", str(tmp_path / "parts"), "trainer.max_steps=-1"]) == 0
    runs.assert_same_state(tmp_path / "whole", tmp_path / "parts")


def convolutions():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 5, 3, 2), nn.Dropout(0.3), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return Encoder(nn.Sequential(*layers), image_size=8)


@pytest.mark.parametrize("micro", [None, 3])
def test_maps_are_live_and_from_the_same_dropout_and_cost_one_pass_from_the_second_step(micro):
    class Mine(ContrastiveModule):
        def extra_losses(self, step):
            weight = self.encoder.backbone[0].weight
            assert [tuple(found.shape) for found in step.maps] == [(8, 9, 5)] * 2
            passes.append(len(calls))
            ours, theirs = step.maps[1].mean(1), step.features[1]
            torch.testing.assert_close(ours, theirs)
            gradient = partial(torch.autograd.grad, inputs=weight, retain_graph=True)
            torch.testing.assert_close(
                gradient(ours.square().sum()), gradient(theirs.square().sum())
            )
            return {}

        def after_step(self, progress):
            calls.clear()

    module, calls, passes = Mine(convolutions(), micro_batch_size=micro), [], []
    module.encoder.backbone[0].register_forward_hook(lambda *_: calls.append(1))
    fit(module, batches(*[(list(PIXELS), LABELS)] * 2))
    assert passes == ([12, 6] if micro else [4, 2])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda _: small_cnn(32, [4, 6], [2, 2], feature_layers=2), (64, 6)),
        (lambda _: from_torchvision(32, "resnet18", stem="small"), (16, 512)),
        (lambda _: from_timm(32, "test_vit", patch_size=4), (64, 64)),
        (lambda _: from_timm(64, "test_convnext"), (4, 64)),
        (lambda folder: from_transformers(16, tiny_model("siglip", folder)), (4, 16)),
        (lambda folder: from_transformers(16, tiny_model("dinov2", folder)), (4, 16)),
    ],
)
def test_the_map_is_the_last_before_pooling_without_class_tokens(make, shape, tmp_path):
    encoder = make(tmp_path).eval()
    views = torch.rand_like(encoder.blank(3))
    features, found = encoder.features_and_map(views)
    assert found.shape == (3, *shape)
    torch.testing.assert_close(features, encoder.features(views))


def test_the_map_of_texts_holds_their_tokens_and_then_zeros(tmp_path):
    encoder = text_encoder(tiny_model("bert", tmp_path)).eval()
    texts = ["a red cat sits on the mat " * 3, *["dog", "the bird"] * 20]
    features, found = encoder.features_and_map(encoder.prepare(texts))
    lengths = found.any(2).sum(1, keepdim=True)
    assert lengths[:3, 0].tolist() == [23, 3, 4]
    torch.testing.assert_close(found.sum(1) / lengths, features)


def test_an_encoder_without_maps_says_so():
    step = step_of(VectorEncoder(3), [torch.randn(4, 3)] * 2)
    assert step.boxes == [None, None]
    with pytest.raises(UserError, match="makes no feature map"):
        step.map(0)


@pytest.mark.parametrize("turn", [None, QuarterTurn(), Affine(40, 0.1, shear=10)])
def test_a_marked_pixel_is_found_through_crops_flips_and_turns(turn):
    pixels, seen = torch.zeros(32, 3, 40, 60), []
    pixels[:, :, 17:19, 33:35] = 1  # its centre is at x = 34 / 60 and y = 18 / 40
    steps = [ResizedCrop((0.5, 1)), Flip(), ColorJitter(p=0), turn, Flip()]
    encoder = plain_cnn(32, [2], [2])
    encoder.backbone.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    step = step_of(encoder, pixels, views=Views(32, steps))
    for view, box, affine in zip(seen[-2:], step.boxes, step.affines, strict=True):
        mark, places = (view * encoder.std + encoder.mean)[:, 0], torch.arange(0.5, 32) / 32
        spot = (
            torch.stack([mark.sum(1) @ places, mark.sum(2) @ places], 1) / mark.sum((1, 2))[:, None]
        )
        found = [(affine[..., :2] @ spot[..., None])[..., 0] + affine[..., 2]]
        if not isinstance(turn, Affine):
            is_sideways = affine[:, :1, 0].abs() < 1e-6
            found.append(box[:, :2].lerp(box[:, 2:], torch.where(is_sideways, spot.flip(1), spot)))
            assert is_sideways.any() == (turn is not None)
            assert 0 < (box[:, 0] > box[:, 2]).sum() < 32
        for each in found:
            assert (each - torch.tensor([34 / 60, 18 / 40])).abs().max() < 0.01


def test_boxes_are_refused_where_a_step_may_move_pixels_unseen():
    step = step_of(tiny_cnn(), PIXELS[0], views=[ResizedCrop(), v2.RandomVerticalFlip()])
    with pytest.raises(UserError, match="where it moves pixels"):
        assert step.boxes


@pytest.mark.parametrize("form", ["dict", "tuple"])
def test_a_third_field_of_pairs_is_in_the_extras(form):
    class Mine(ContrastiveModule):
        def extra_losses(self, step):
            found.append(step.extras)
            return {}

    found, fields = [], (torch.randn(4, 3), torch.randn(4, 2), torch.arange(4.0), list("abcd"))
    names = ("query", "key", "weight", "name") if form == "dict" else range(4)
    batch = dict(zip(names, fields, strict=True)) if form == "dict" else fields
    fit(Mine(VectorEncoder(3), key_encoder=VectorEncoder(2)), batches(batch))
    assert list(found[0]) == list(names[2:])
    assert found[0][names[2]].equal(fields[2]) and found[0][names[3]] == fields[3]


@pytest.mark.parametrize(
    "labels", [LABELS[:, None], torch.eye(2)[LABELS], LABELS.float(), ("cat", "dog") * 4]
)
def test_supcon_uses_classes_in_any_form(labels):
    def loss(given):
        module = ContrastiveModule(convolutions().eval(), pairing=AllViews(use_labels=True))
        return fit(module, batches((list(PIXELS), given))).callback_metrics["train/loss"]

    assert loss(labels) == loss(LABELS) != loss(torch.arange(8))


@pytest.mark.parametrize("labels", [torch.ones(8, 2), torch.rand(8), None])
def test_supcon_refuses_labels_that_are_not_classes(labels):
    with pytest.raises(UserError, match="needs one class for each item"):
        step_of(tiny_cnn(), (PIXELS[0], labels), pairing=AllViews(use_labels=True))


def test_a_head_takes_all_views_at_once_and_validation_does_not_move_it():
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("centre", torch.zeros(()))
            self.calls = []

        def forward(self, *views, keys):
            self.centre.add_(1)
            self.calls.append((len(views), len(keys), keys[0].requires_grad))
            return (torch.stack(views) - keys[0]).square().mean()

    views, head = Views(8, small_count=4, small_size=6), Centred()
    module = ContrastiveModule(tiny_cnn(), head=head, views=views, momentum=0.9)
    trainer = fit(module, images())
    assert trainer.validate(module, images(), verbose=False)[0]["validation/loss"] > 0
    assert (head.calls, head.centre) == ([(6, 2, False)], 1)


def test_a_callback_sets_the_temperature_which_is_logged_and_saved(tmp_path):
    class Cooling(Callback):
        def on_train_start(self, trainer, module):
            module.head.temperature = 0.07

    def make(temperature):
        return ContrastiveModule(convolutions(), head=InfoNCE(temperature))

    trainer = fit(make(0.5), callbacks=[Cooling()])
    assert trainer.callback_metrics["head/temperature"] == pytest.approx(0.07)
    assert trainer.callback_metrics["train/loss"] == fit(make(0.07)).callback_metrics["train/loss"]
    trainer.save_checkpoint(tmp_path / "set.ckpt")
    loaded = ContrastiveModule.load_from_checkpoint(tmp_path / "set.ckpt", encoder=convolutions())
    assert loaded.head.temperature == 0.07


def test_byols_loss():
    p, z = (torch.randn(6, 4, dtype=torch.float64, requires_grad=True) for _ in range(2))
    distances = [(a / a.norm() - b.detach() / b.norm().item()) for a, b in zip(p, z, strict=True)]
    assert_same_value_and_gradient(BYOLLoss()(p, z), sum(d @ d for d in distances) / 6, [p])
    assert not BYOLLoss()(p.detach(), z).requires_grad


@pytest.mark.parametrize("count", [3, 9])
def test_vicregs_loss(count):
    z = [torch.randn(count, 5, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    expected = 25 * ((z[0] - z[1]) ** 2).sum() / (count * 5)
    for covariance in (view.T.cov() for view in z):
        hinges = [(1 - (covariance[i, i] + 1e-4).sqrt()).clamp(min=0) for i in range(5)]
        expected = expected + 25 * sum(hinges) / 5 / 2
        expected = (
            expected + 2 * sum(covariance[i, j] ** 2 for i, j in combinations(range(5), 2)) / 5
        )
    assert_same_value_and_gradient(VICRegLoss()(*z), expected, z)


def test_densecls_loss_and_its_queue(tmp_path):
    class Checked(DenseCL):
        def extra_losses(self, step):
            ours, losses = super().extra_losses(step)["dense"], []
            for mine, theirs in zip(step.map(0), step.map(1, momentum=True), strict=True):
                keys = self.dense_momentum.network(theirs)
                for feature in mine if pooled else ():
                    best = torch.cosine_similarity(feature[None], theirs).argmax()
                    candidates = normalize(torch.stack([keys[best], *pooled[:8]]))
                    scores = candidates @ normalize(self.dense(feature), dim=0) / 0.2
                    losses.append(-scores.log_softmax(0)[0])
                later.append(keys.mean(0))
            if pooled:
                weights = [self.encoder.backbone[0].weight, *self.dense.parameters()]
                expected = 3 * torch.stack(losses).mean()
                torch.testing.assert_close(ours, expected)
                gradient = partial(torch.autograd.grad, inputs=weights, retain_graph=True)
                torch.testing.assert_close(gradient(ours), gradient(expected), atol=1e-4, rtol=1e-3)
            pooled.extend(later)
            return {"dense": ours}

    pooled, later = [], []
    parts = {"pairing": QueryKey(), "momentum": 0.9, "projector": partial(MLP, out_width=4)}
    module = Checked(tiny_cnn(), 3.0, hidden=6, out_width=4, optimizer=SGD, **parts)
    trainer = fit(module, batches((list(PIXELS), LABELS), (list(PIXELS.flip(3)), LABELS)))
    assert len(module.queue.rows()) == 16
    trainer.save_checkpoint(tmp_path / "dense.ckpt")
    loaded = DenseCL.load_from_checkpoint(tmp_path / "dense.ckpt")
    assert loaded.weight == 3 and loaded.queue.z.equal(module.queue.z)


def test_timm_takes_a_models_own_options_and_spares_its_positions_weight_decay(tmp_path):
    module = ContrastiveModule(from_timm(8, "test_vit", patch_size=4))
    backbone, groups = module.encoder.backbone, module.configure_optimizers().param_groups
    decayed = {weight for group in groups if group["weight_decay"] for weight in group["params"]}
    assert backbone.pos_embed not in decayed and backbone.cls_token not in decayed
    assert backbone.patch_embed.proj.weight in decayed
    fit(module).save_checkpoint(tmp_path / "vit.ckpt")
    assert load_encoder(tmp_path / "vit.ckpt").backbone.patch_embed.patch_size == (4, 4)
    with pytest.raises(UserError, match="checkpoint_path"):
        from_timm(8, "test_vit", checkpoint_path="weights.pth")


def test_head_nce_is_the_class_and_nce_anchor_has_each_anchors_z():
    z = torch.randn(2, 9, 4)
    for name, head in (("nce", NCE(0.3)), ("nce_anchor", NCE(0.3, "anchor", noise_ratio=1024))):
        assert build(compose(f"head={name}", "head.temperature=0.3").head)(*z) == head(*z)


@pytest.mark.parametrize(
    ("words", "temperature"),
    [
        ("head=nce", 0.5),  # the digits' own
        ("head=nce recipe.temperature=0.3", 0.3),
        ("head=nce experiment=text_pairs data.root=x", 0.07),
        ("head=nce_anchor experiment=text_pairs data.root=x", 0.05),
        ("head=nce experiment=text_pairs data.root=x recipe.temperature=0.3", 0.3),
    ],
)
def test_nce_takes_the_usual_temperature_unless_a_layer_has_its_own(words, temperature):
    job = Configurator("train", []).job(words.split())
    assert job.config.head.temperature == temperature
    assert ("recipe.temperature" in job.unread) == (temperature == 0.07)


@pytest.mark.parametrize(
    ("words", "rate", "epochs"),
    [
        ("experiment=imagenet_resnet50 data.root=x epochs=800 trainer.devices=4", 2.4, 800),
        ("experiment=cifar10_resnet18 batch_size=256 trainer.devices=[0,1]", 2.0, 1000),
    ],
)
def test_the_simclr_experiments_are_as_published(words, rate, epochs):
    config = compose(*words.split())
    assert (config.optimizer.lr, config.schedule.warmup * epochs) == pytest.approx((rate, 10))
    assert isinstance(build(config.projector)(8)[-1], nn.BatchNorm1d)
    block = build(config.encoder, name="resnet18").backbone.layer1[0]
    assert block.bn1.weight.all() and not block.bn2.weight.any()
