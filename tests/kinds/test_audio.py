"""Reading sounds, and their encoder and views."""

import io
import itertools
import math
import tracemalloc

import av
import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image
from scipy.signal import correlate, resample_poly
from torch.nn.functional import cosine_similarity

from contrastive.augment import BackgroundNoise, BandWarp, Equalizer
from contrastive.data import Folder, TableItems, load_data
from contrastive.encoders import AudioEncoder
from contrastive.errors import UserError
from contrastive.modalities.audio import kind
from contrastive.modalities.audio.sound import FORMAT_NAMES, read_sound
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


def encoded(samples, container, codec, **options):
    """The bytes of a file of mono samples at 16 kHz."""
    with av.open(file := io.BytesIO(), "w", container, container_options=options) as output:
        stream = output.add_stream(codec, rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate = 16_000
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def variable_rate_mp3_without_a_header(samples):
    soundfile.write(
        file := io.BytesIO(),
        samples,
        16_000,
        format="MP3",
        bitrate_mode="VARIABLE",
        compression_level=0,
    )
    content = file.getvalue()
    return content[content.index(content[:2], content.index(b"Xing")) :]


def flac_without_a_length(samples):
    content = bytearray(encoded(samples, "flac", "flac"))
    content[22:26] = bytes(4)  # STREAMINFO's count of samples
    return bytes(content)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.mp3", variable_rate_mp3_without_a_header),
        ("a.mp3", lambda x: bytes(700) + variable_rate_mp3_without_a_header(x)),
        ("a.mp3", lambda x: encoded(x, "mp3", "mp3") + b"TAG" + bytes(125)),
        ("a.flac", flac_without_a_length),
        ("a.m4a", lambda x: encoded(x, "ipod", "aac")),
        ("a.m4a", lambda x: encoded(x, "ipod", "alac")),
        ("a.aac", lambda x: encoded(x, "adts", "aac")),
    ],
)
def test_a_file_is_read_whole(tmp_path, name, write):
    samples = np.concatenate([np.random.default_rng(0).normal(0, 0.1, 8_000), call(0, 3, 16_000)])
    (tmp_path / name).write_bytes(content := write(samples))
    assert Folder(tmp_path).paths == [name]
    for sound in (read_sound(tmp_path / name), read_sound(content)):
        assert sound.rate == 16_000 and 3.5 <= sound.seconds < 3.7  # a codec pads to whole frames
        delay = correlate(sound.values, samples, "valid").argmax()
        heard = sound.values[delay : delay + len(samples)]
        assert np.corrcoef(heard[8_000:], samples[8_000:])[0, 1] > 0.98


@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize(
    "subtype",
    [
        *(f"wav {one}" for one in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *("wav ULAW", "flac PCM_S8", "flac PCM_16", "flac PCM_24", "aiff PCM_16"),
    ],
)
def test_lossless_files_give_the_samples_of_libsndfile(tmp_path, subtype, channels):
    """Runs have recorded checksums of these."""
    ending, subtype = subtype.split()
    samples = np.random.default_rng(0).uniform(-1, 1, (9_001, channels))
    soundfile.write(file := tmp_path / f"a.{ending}", samples, 8_000, subtype)
    expected = soundfile.read(file, dtype="float32", always_2d=True)[0].mean(1)
    assert read_sound(file).values.tobytes() == expected.tobytes()


def test_an_inverted_channel_does_not_cancel_the_other(tmp_path):
    encoder, calls = AudioEncoder(), [call(n, 0.5, 8_000) for n in range(3)]
    for n, samples in enumerate(calls):
        soundfile.write(tmp_path / f"{n}.wav", np.stack([samples, -samples], 1), 8_000, "FLOAT")
    expected = encoder([(samples, 8_000) for samples in calls])
    torch.testing.assert_close(encoder(sorted(tmp_path.iterdir())), expected)
    torch.testing.assert_close(encoder([(np.stack([-x, x]), 8_000) for x in calls]), expected)


def test_a_long_file_costs_what_is_heard(tmp_path):
    samples = np.tile(call(0, 1, 8_000), 200)
    soundfile.write(file := tmp_path / "long.wav", samples, 8_000, "FLOAT")
    encoder = AudioEncoder(max_seconds=1)
    expected = encoder([(samples[:8_000], 8_000)])
    read_sound(file, 1)  # which imports
    tracemalloc.start()
    found = encoder([file])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < file.stat().st_size / 10
    torch.testing.assert_close(found, expected)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("other.wav", call(0, 0.2, 8_000), 8_000)
    with pytest.raises(UserError, match="or not WAV"):
        read_sound(b"ffconcat version 1.0\nfile other.wav\n")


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


@pytest.mark.parametrize("cache", ["auto", "disk", "none"])
def test_a_folder_s_bad_files_are_named_and_skipped(tmp_path, cache):
    clips = write_signals(tmp_path).parent / "clips"
    (clips / "red" / "text.wav").write_text("no sound")
    soundfile.write(clips / "red" / "empty.wav", np.zeros(0), 8_000)
    soundfile.write(clips / "red" / "nan.wav", np.full(9, np.nan), 8_000, "FLOAT")
    Image.new("RGB", (8, 8)).save(clips / "cover.jpg")
    data = load_data(Folder(clips), encoders=[encoder := AudioEncoder()], cache=cache)
    assert data.classes == ["blue", "green", "red"] and len(data.train) + len(data.test) == 36
    assert data.skipped == {
        "red/empty.wav": "it has no samples",
        "red/nan.wav": "some samples are not finite",
        "red/text.wav": f"it is damaged, or not {FORMAT_NAMES}",
    }
    files = [clips / data.table.paths[row] for row in data.test.rows]
    assert torch.equal(encoder(data.test[range(len(files))].items), encoder(files))
    assert data.column.streamed == (cache == "none")


def test_sounds_are_decoded_once_for_each_front_end(tmp_path, monkeypatch):
    clips, reads = write_signals(tmp_path).parent / "clips", []
    monkeypatch.setattr(kind, "read_sound", lambda *args: reads.append(1) or read_sound(*args))
    counts, loads = [], []
    for bands in (48, 8, 48):
        loads.append(load_data(Folder(clips), encoders=[AudioEncoder(bands)], cache="disk"))
        counts.append(len(reads))
        reads.clear()
    assert counts[0] == counts[1] == counts[2] + 36  # a few are sampled each time
    assert len({data.fingerprint for data in loads}) == 1
    assert [len(data.training_items()[0].values) for data in loads] == [48, 8, 48]


def test_bare_names_are_found_in_any_fold(tmp_path):
    for n in range(4):
        (folder := tmp_path / "audio" / f"fold{n % 2}").mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"7061-6-0-{n}.wav", call(n, 0.1, 8_000), 8_000)
    (tmp_path / "metadata").mkdir()
    rows = [f"7061-6-0-{n}.wav,{n % 2},dog" for n in range(4)]
    (table := tmp_path / "metadata" / "t.csv").write_text("\n".join(["slice,fold,class", *rows]))
    data = load_data(TableItems(table, "slice", image_dir=tmp_path / "audio"))
    assert len(data.train) == 4 and not data.skipped


def test_images_with_a_sound_each_are_images_unless_the_kind_is_set(tmp_path):
    for n in range(3):
        soundfile.write(tmp_path / f"{n}.wav", call(n, 0.1, 8_000), 8_000)
        Image.new("RGB", (8, 8)).save(tmp_path / f"{n}.png")
    assert Folder(tmp_path).paths == ["0.png", "1.png", "2.png"]
    assert Folder(tmp_path, kind="audio").paths == ["0.wav", "1.wav", "2.wav"]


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
