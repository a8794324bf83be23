"""Reading sounds, and their encoder and views."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image
from scipy.signal import resample_poly
from torch.nn.functional import cosine_similarity

from contrastive.augment import BackgroundNoise, BandWarp, Equalizer
from contrastive.data import TableItems, folder_items, load_data
from contrastive.encoders import AudioEncoder
from contrastive.errors import UserError
from tests.kinds.signals import call, write_signals
from tests.shards.writing import write_tar


@pytest.mark.parametrize("rate", [8_000, 11_025, 48_000])
def test_a_tone_is_in_its_band_and_its_frames(rate):
    t = np.arange(2 * rate) / rate
    samples = np.sin(2 * np.pi * 1_000 * t) * np.where(t < 1, 1, 0.1)
    (decibels,) = AudioEncoder().prepare([(samples, rate)])
    mels = np.linspace(*(1127 * math.log1p(hertz / 700) for hertz in (50, 8_000)), 50)[1:-1]
    band = np.abs(mels - 1_000).argmin()  # 1,000 Hz is 1,000 mels
    assert decibels.shape == (48, 101) and (decibels.argmax(0) == band).all()
    np.testing.assert_allclose(decibels[band, 2:49], 0, atol=0.05)
    np.testing.assert_allclose(decibels[band, 52:99], -20, atol=0.05)


def test_a_sound_has_one_vector_in_any_format_at_any_rate_and_in_any_batch(tmp_path):
    encoder, samples, files = AudioEncoder(), call(0, 0.7, 16_000), []
    formats = [("wav", "PCM_16"), ("wav", "FLOAT"), ("flac", "PCM_16")]
    for (ending, subtype), rate in itertools.product(formats, (8_000, 44_100)):
        files.append(tmp_path / f"{subtype}{rate}.{ending}")
        own = resample_poly(samples, rate, 16_000)
        soundfile.write(files[-1], np.stack([own, own / 2], axis=1), rate, subtype)
    others = [(call(n % 3, 0.1 + n, 16_000), 16_000) for n in range(3)] + [(np.zeros(5), 8_000)]
    together = encoder.features(encoder.prepare([*files, *others]))
    torch.testing.assert_close(together, torch.cat([encoder([one]) for one in [*files, *others]]))
    # Without what all sounds share, or any two would pass.
    centre = together[len(files) :].mean(0)
    cosines = cosine_similarity(together - centre, encoder([(samples / 50, 16_000)]) - centre)
    assert cosines[: len(files)].min() > 0.99 and cosines[len(files) :].max() < 0.9


def test_steady_sounds_differ_by_their_pitch():
    t = np.arange(8_000) / 8_000
    tones = [(np.sin(2 * np.pi * hertz * t), 8_000) for hertz in (440, 442, 880)]
    low, near, high = AudioEncoder()(tones)
    assert (low - high).norm() > 5 * (low - near).norm()


def test_a_long_sound_is_cut_with_a_notice(capsys):
    encoder, samples = AudioEncoder(max_seconds=1), call(0, 2, 8_000)
    torch.testing.assert_close(*encoder([(samples, 8_000), (samples[:8_000], 8_000)]))
    assert "encoder.max_seconds" in "".join(capsys.readouterr())
    with pytest.raises(UserError, match="samples and their rate"):
        encoder([samples])


@pytest.mark.parametrize("cache", ["auto", "none"])
def test_a_folder_s_bad_files_are_named_and_skipped(tmp_path, cache):
    clips = write_signals(tmp_path).parent / "clips"
    (clips / "red" / "text.wav").write_text("no sound")
    soundfile.write(clips / "red" / "empty.wav", np.zeros(0), 8_000)
    soundfile.write(clips / "red" / "nan.wav", np.full(9, np.nan), 8_000, "FLOAT")
    Image.new("RGB", (8, 8)).save(clips / "cover.jpg")
    data = load_data(folder_items(clips), encoder=(encoder := AudioEncoder()), cache=cache)
    assert data.classes == ["blue", "green", "red"] and len(data.train) + len(data.test) == 36
    assert data.skipped == {
        "red/empty.wav": "it has no samples",
        "red/nan.wav": "some samples are not finite",
        "red/text.wav": "format not recognised",
    }
    files = [clips / data.source.paths[row] for row in data.test.rows]
    assert torch.equal(encoder(data.test[range(len(files))].items), encoder(files))
    assert data.column.streamed == (cache == "none")


def test_images_with_a_sound_each_are_images_unless_the_kind_is_set(tmp_path):
    for n in range(3):
        soundfile.write(tmp_path / f"{n}.wav", call(n, 0.1, 8_000), 8_000)
        Image.new("RGB", (8, 8)).save(tmp_path / f"{n}.png")
    assert folder_items(tmp_path).paths == ["0.png", "1.png", "2.png"]
    assert folder_items(tmp_path, kind="audio").paths == ["0.wav", "1.wav", "2.wav"]


@pytest.mark.parametrize("name", ["t.parquet", "t.tar"])
def test_sounds_within_a_table_or_a_shard(tmp_path, name):
    files = sorted((write_signals(tmp_path).parent / "clips").glob("*/*.flac"))
    if name == "t.tar":
        write_tar(tmp_path / name, [{"__key__": f.stem, "flac": f.read_bytes()} for f in files])
    else:
        pd.DataFrame({"flac": [{"bytes": f.read_bytes()} for f in files]}).to_parquet(
            tmp_path / name
        )
    data, encoder = load_data(TableItems(tmp_path / name, "flac")), AudioEncoder()
    assert torch.equal(encoder(data.training_items()), encoder(files))


def test_the_views_move_a_spectrum_by_what_they_say():
    ramp, generator = -torch.arange(48.0)[:, None].expand(2_000, 48, 3), torch.Generator()
    moved = BandWarp(shift=2, scale=0.1)(ramp, generator)[:, 20] + 20
    assert 3.7 < moved.abs().max() <= 4  # two bands, and a tenth of 20
    curves = Equalizer(decibels=6, contrast=0)(ramp, generator) - ramp
    assert curves.var() == pytest.approx(36 * sum(1 / k for k in range(1, 7)) / 2, rel=0.1)
    click = torch.full((2_000, 48, 3), -200.0).index_fill(2, torch.tensor(0), 30)
    click[..., 2] = math.nan
    noisy = BackgroundNoise(near=50, far=70)(click, generator)
    assert noisy[..., 1].mean() == pytest.approx(30 - 60, abs=1) and noisy[..., 2].isnan().all()
