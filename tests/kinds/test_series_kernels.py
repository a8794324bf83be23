"""The fixed features of series, and the baseline of random kernels."""

import numpy as np
import pytest
import torch

from contrastive.cli.main import main
from contrastive.encoders import SeriesEncoder
from contrastive.errors import UserError
from contrastive.evaluation import linear_probe
from contrastive.modalities.series.kernels import Patterns, RandomKernels
from contrastive.modalities.series.series import padded
from contrastive.modality import modality_of
from contrastive.recipe import Facts, recipe_for
from tests.kinds.signals import wave, write_ts_folder
from tests.runs import QUIET, summary


def responses(x, kernels, dilation):
    """(K, T) of kernels (K, C, 9) on (C, T) between zeros."""
    wide, steps = np.pad(x, ((0, 0), (4 * dilation, 4 * dilation))), x.shape[1]
    return sum(kernels[..., tap] @ wide[:, tap * dilation :][:, :steps] for tap in range(9))


def noise(*lengths):
    return [np.random.default_rng(steps).normal(size=(3, steps)) for steps in lengths]


@pytest.mark.parametrize("aligned", [False, True])
def test_patterns_are_counted_as_the_formula_says(aligned):
    torch.manual_seed(0)
    patterns, series = Patterns(3, [4, 3, 2], [1.0, 2.0, 3.0], aligned), noise(50, 21, 5)
    kernels = np.diff(-patterns.weight.double().numpy(), prepend=0, append=0)
    for x, found in zip(series, patterns(padded(series)), strict=True):
        smooth = np.stack([np.convolve(channel, np.ones(5) / 5, "same") for channel in x])
        expected = []
        for at, signal in enumerate([smooth, np.diff(x, prepend=x[:, :1]), x]):
            outputs = responses(signal, kernels[at], patterns.dilations[at])
            bits = (outputs > patterns.threshold[at, :, None].numpy() + 1e-12).reshape(4, 8, -1)
            codes = np.einsum("b,bgt->gt", [1, 2, 4, 8], bits)
            times = np.arange(x.shape[1]) * aligned + 0.5
            for place, group in enumerate(codes, at):
                weights = times[::-1] if place % 2 else times
                expected += [np.average(group == code, weights=weights) for code in range(16)]
        np.testing.assert_allclose(found, 2 * np.sqrt(expected) - 0.5, atol=1e-6)


def test_half_of_the_patterns_ignore_the_gain_and_all_ignore_autocast():
    torch.manual_seed(0)
    patterns, batch = Patterns(3, [1, 2], [1.0, 1.0], False), padded(noise(60))
    usual, faint = (patterns(gain * batch).view(2, 8, 16) for gain in (1, 2**-20))
    assert torch.equal(usual[:, :4], faint[:, :4]) and not torch.equal(usual, faint)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(patterns(batch).view_as(usual), usual)


def test_the_baseline_s_features_are_shares_of_steps_above_a_quantile():
    sample, (x,) = padded(noise(40, 30)), noise(33)
    kernels = RandomKernels(sample, 2_016, torch.Generator().manual_seed(0))
    expected = []
    for at, (dilation, weight, thresholds) in enumerate(kernels.layers):
        assert set(weight.unique().tolist()) == {-1, 0, 2} and not weight.sum(2).any()
        above = responses(x, weight.numpy(), dilation)[:, None] > thresholds[..., None].numpy()
        inside = above[(at + 1) % 2 :: 2, :, 4 * dilation : -4 * dilation]
        expected += [*above[at % 2 :: 2].mean(2).ravel(), *inside.mean(2).ravel()]
    np.testing.assert_allclose(kernels(padded([x, *noise(70)]))[0], expected, atol=1e-6)
    assert len(expected) == 2_016 and np.mean(expected) == pytest.approx(0.5, abs=0.03)


def test_the_dilations_follow_the_usual_length_and_one_label_a_class_suffices():
    torch.manual_seed(0)
    random, labels = np.random.default_rng(0), np.arange(24) % 3
    series = [wave(label, 81 if n else 900, random) for n, label in enumerate(labels)]
    encoder = SeriesEncoder.fitted(series, widths=[4])
    assert (encoder.patterns.dilations[0], encoder.patterns.dilations[-1]) == (1, 10)
    fixed = encoder.fixed_features(series)
    assert fixed.shape == (24, 3_072) and torch.equal(encoder(series)[:, 12:], fixed)
    assert linear_probe(fixed[3:6], labels[3:6], fixed[6:], labels[6:]) == 1


@pytest.mark.parametrize("series", [[[1.0]], [np.ones(30)], [np.ones((40, 2)), np.zeros((40, 9))]])
def test_series_without_any_change_have_finite_features(series):
    encoder = SeriesEncoder.fitted(series, fixed=256, widths=[4])
    assert encoder(series).isfinite().all()
    kernels = RandomKernels(batch := encoder.prepare(series), 1, torch.Generator())
    assert kernels(batch).isfinite().all()


@pytest.mark.parametrize("count", [8, 100])
def test_gestures_are_aligned_and_windows_are_not(count):
    random = np.random.default_rng(0)
    for phase, aligned in (0.1, True), (1, False):
        times = [np.linspace(0, 1, 40 + n % 9) + phase * random.random() for n in range(count)]
        encoder = SeriesEncoder.fitted([np.sin(2 * np.pi * t) for t in times], 128, widths=[4])
        assert SeriesEncoder(**encoder.description()).patterns.aligned is aligned


def test_the_fixed_features_can_be_left_out():
    series = noise(20, 30)
    encoder, bare = (SeriesEncoder.fitted(series, fixed, widths=[4]) for fixed in (128, 0))
    assert (encoder.width, bare.width, bare(series).shape[1]) == (140, 12, 12)
    assert not encoder.keep_defaults(encoder.description())
    assert encoder.keep_defaults(bare.description())
    encoder.load_state_dict(bare.state_dict())
    assert encoder.width == 12 and torch.equal(encoder(series), bare(series))
    with pytest.raises(UserError, match="multiple of 128, not 100"):
        SeriesEncoder.fitted(series, fixed=100)


def test_pretraining_computes_no_fixed_features_and_fine_tuning_reads_them(tmp_path, monkeypatch):
    calls, forward = [], Patterns.forward

    def counted(patterns, batch):
        calls.append(patterns.training)
        return forward(patterns, batch)

    monkeypatch.setattr(Patterns, "forward", counted)
    words = "data=series", f"data.root={write_ts_folder(tmp_path / 'Waves')}", "epochs=2", *QUIET
    tiny = "encoder.widths=[4]", "encoder.fixed=384", "evaluation.baselines=false"
    assert main(["train", *words, *tiny, f"run_dir={tmp_path / 'a'}"]) == 0
    assert calls and not any(calls)
    start = f"checkpoint={tmp_path / 'a'}"
    assert main(["finetune", start, *words, f"run_dir={tmp_path / 'b'}"]) == 0
    assert any(calls) and summary(tmp_path / "b")["finetuned_top1"] > 0.9


def test_a_run_is_longer_where_more_than_views_teach_it():
    def epochs(items, **facts):
        facts = Facts(items=items, **facts)
        return recipe_for(facts, modality_of("series").layers(facts)).epochs

    assert [epochs(items) for items in (30, 1_000, 10**6)] == [20, 5, 1]
    assert epochs(1_000, positives=True) == epochs(1_000, uses_labels=True) == 40
