"""Published speech models as encoders of sounds."""

import pickle
import signal

import numpy as np
import pytest
import torch
import transformers
import yaml
from PIL import Image
from torch.nn.functional import normalize
from torch.utils.flop_counter import FlopCounterMode

from contrastive import load_encoder
from contrastive.augment import Microphone
from contrastive.cli.building.build import build
from contrastive.cli.main import main
from contrastive.data import Folder, load_data
from contrastive.encoders import AudioEncoder, export_tower, speech_encoder
from contrastive.errors import UserError
from contrastive.evaluation.features import frozen_features
from contrastive.evaluation.layers import LayerReader
from contrastive.modalities.audio.kind import mfcc_statistics
from contrastive.modality import modality_of
from contrastive.recipe import Recipe
from tests.kinds.signals import call, write_signals
from tests.kinds.tables import QUIET, SMALL, read_csv, train
from tests.learners import compose
from tests.runs import assert_same_state, fault, summary
from tests.tiny_models import SPEECH_MODELS, tiny_model

CLIPS = "data=folder", "data.root=clips"
every_model = pytest.mark.parametrize("name", SPEECH_MODELS)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    write_signals(folder := tmp_path_factory.mktemp("speech"))
    torch.manual_seed(0)
    for name in (*SPEECH_MODELS, "bert"):
        tiny_model(name, folder)
    return folder


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def sound(seconds, rate=16_000):
    return call(0, seconds, rate).astype(np.float32), rate


@torch.no_grad()
def library_states(name, samples):
    """Each layer's (frames, D), as transformers gives them."""
    model = transformers.AutoModel.from_pretrained(name).eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    inputs = extractor(samples, sampling_rate=16_000, return_tensors="pt")
    found = (model.encoder if name == "whisper" else model)(**inputs, output_hidden_states=True)
    return [one[0] for one in (*found.hidden_states[1:-1], found.last_hidden_state)]


@every_model
def test_each_layer_equals_the_library_s_on_a_clip_of_full_length(name):
    states = library_states(name, (clip := sound(1))[0])
    for layer, expected in enumerate(states, 1):
        found = speech_encoder(name, layer=layer).eval()([clip])
        torch.testing.assert_close(found[0], expected.mean(0))
    assert speech_encoder(name).backbone.layer == 2  # the last of Whisper's, and of three others


def test_whisper_averages_a_clip_s_own_frames_and_pays_only_for_some_silence():
    expected = library_states("whisper", (clip := sound(0.3))[0])[-1][:15].mean(0)
    torch.testing.assert_close(speech_encoder("whisper").eval()([clip])[0], expected)
    encoder, costs = speech_encoder("whisper", silence=0.1).eval(), []
    for seconds in (0.1, 1):
        with FlopCounterMode(display=False) as counter:
            encoder([sound(seconds)])
        costs.append(counter.get_total_flops())
    assert 0 < costs[0] <= costs[1] / 5


@every_model
def test_a_vector_depends_on_neither_the_batch_nor_the_rate_and_survives_an_export(name, tmp_path):
    encoder = speech_encoder(name, layer=1, silence=0.1).eval()
    clips = [sound(seconds) for seconds in (0.5, 0.001, 0.9, 0.45, 0.5)] + [sound(0.5, 44_100)]
    alone = torch.cat([encoder([clip]) for clip in clips])
    torch.testing.assert_close(encoder(clips), alone)
    torch.testing.assert_close(encoder.features(encoder.prepare(clips)), alone)
    assert (alone[5] - alone[0]).norm() < (alone[3] - alone[0]).norm() / 5
    export_tower(encoder, tmp_path / "e.safetensors")
    loaded = pickle.loads(pickle.dumps(load_encoder(tmp_path / "e.safetensors")))
    torch.testing.assert_close(loaded(clips), alone)


@every_model
@pytest.mark.parametrize("tuning", [{}, {"freeze": 1}, {"lora": 2}])
def test_all_that_trains_gets_a_gradient(name, tuning):
    encoder = speech_encoder(name, **tuning)
    encoder.features(encoder.prepare([sound(0.2), sound(0.4)])).square().sum().backward()
    trained = {key: w for key, w in encoder.named_parameters() if w.requires_grad}
    assert trained and all(weight.grad is not None for weight in trained.values())
    assert any(".layers.0." in key for key in trained) == ("freeze" not in tuning)
    assert all("lora_" in key for key in trained) == ("lora" in tuning)
    assert not any("embed_positions" in key or "feature_extractor" in key for key in trained)


def test_a_probed_layer_leaves_whisper_s_silence_out():
    encoder = speech_encoder("whisper").eval()
    batch = load_data(Folder("clips"), encoders=[encoder]).train[torch.arange(3)]
    layers = LayerReader(encoder, "all", batch)._read(batch.items)[1]
    expected = speech_encoder("whisper", layer=1).eval()(batch.items)
    torch.testing.assert_close(layers["model.encoder.layers.0"], expected)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("whisper", {"layer": 3}, "from 1 to 2"),
        ("whisper", {"max_seconds": 2}, "hears at most 1 s"),
        ("whisper", {"silence": -1}, "silence must be"),
        ("bert", {}, "not a model for sounds"),
    ],
)
def test_bad_settings_are_refused(name, settings, message):
    with pytest.raises(UserError, match=message):
        speech_encoder(name, **settings)


def test_a_long_sound_is_cut_with_a_notice(capsys):
    samples, rate = sound(2)
    torch.testing.assert_close(
        *speech_encoder("whisper").eval()([(samples, rate), (samples[:rate], rate)])
    )
    assert "Cut it into clips" in "".join(capsys.readouterr())


def test_the_commands_take_the_model(tmp_path):
    words = "model=whisper", *CLIPS
    files = [str(tmp_path / name) for name in ("a.npz", "e.safetensors", "hits.csv", "p.csv")]
    assert main(["embed", *words, f"output={files[0]}"]) == 0
    assert main(["export", "model=whisper", f"output={files[1]}"]) == 0
    stored = np.load(files[0])
    vectors = load_encoder(files[1])([f"clips/{path}" for path in stored["paths"]])
    torch.testing.assert_close(normalize(torch.from_numpy(stored["embeddings"])), vectors)
    query = "query=clips/red/0.wav"
    assert main(["search", f"input={files[0]}", "model=whisper", query, f"output={files[2]}"]) == 0
    assert read_csv(tmp_path / "hits.csv")[0]["match"] == "red/0.wav"
    for command, settings in (("probe", QUIET), ("finetune", SMALL)):
        assert main([command, *words, *settings, f"run_dir={tmp_path / command}"]) == 0
        assert (
            main(["predict", f"checkpoint={tmp_path / command}", *CLIPS, f"output={files[3]}"]) == 0
        )
        assert len(read_csv(tmp_path / "p.csv")) == 36
    assert summary(tmp_path / "probe")["baselines"]["mfcc"]["linear_top1"] > 0.8
    assert main(["views", *CLIPS, "augment=waveform", f"output={tmp_path / 'views.png'}"]) == 0
    assert len(Image.open(tmp_path / "views.png").getcolors(2**24)) > 50


@pytest.mark.parametrize(
    "words",
    [
        "model=whisper encoder.lora=2 method=moco head=nce",
        "model=wav2vec2 method=instance_discrimination data.cache=disk",
    ],
)
def test_a_stopped_run_ends_as_an_unbroken_one(tmp_path, words):
    words = *CLIPS, *words.split(), "evaluation.baselines=false", "data.subset=18"
    assert train(tmp_path / "whole", *words) == 0
    assert train(tmp_path / "parts", *words, fault("Signal", 3, number=int(signal.SIGTERM))) == 143
    assert main(["resume", str(tmp_path / "parts"), "--trust", "~trainer.callbacks"]) == 0
    assert_same_state(tmp_path / "whole", tmp_path / "parts")
    config = yaml.safe_load((tmp_path / "whole" / "config.yaml").read_text())
    assert config["encoder"]["layer"] == 2 and "microphone" in config["augment"]["steps"]


def test_a_frozen_model_is_a_tower_and_refuses_the_views_of_spectrograms(tmp_path, capsys):
    words = "data=pairs", "data.root=signals.csv", "data.query=caption", "data.key=audio"
    words += "query_encoder=transformers", "query_encoder.name=bert", "key_encoder=speech"
    words += "key_encoder.name=whisper", "key_encoder.freeze=all"
    assert train(tmp_path / "run", *words) == 0
    before, after = speech_encoder("whisper"), load_encoder(tmp_path / "run", tower="key").encoder
    torch.testing.assert_close(after.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert train(tmp_path / "other", *words, "augment=audio") != 0
    assert "Use augment=waveform" in " ".join(capsys.readouterr().err.split())


def test_it_teaches_an_encoder_that_reads_spectrograms(tmp_path):
    teacher = speech_encoder("whisper").eval()
    column = load_data(Folder("clips"), encoders=[AudioEncoder()]).column
    expected = teacher([f"clips/{name}" for name in column.names])
    torch.testing.assert_close(frozen_features(teacher, column, None).values, expected)
    words = "teacher=whisper", "encoder.widths=[8]", "evaluation.baselines=false"
    assert train(tmp_path / "run", *CLIPS, *words) == 0


def test_the_yaml_s_views_are_python_s_and_the_microphone_does_what_it_says():
    views = modality_of("audio").views(speech_encoder("whisper"), Recipe())
    steps = build(compose("augment=waveform").augment).pipelines[0].steps
    assert steps == views.pipelines[0].steps
    batch, generator = torch.ones(500, 1, 400), torch.Generator().manual_seed(0)
    batch[..., 300:] = torch.nan
    noisy = Microphone(gain=0, tilt=0, near=20, far=20)(batch, generator)
    assert noisy[..., :300].std() == pytest.approx(0.1, rel=0.02) and noisy[..., 300:].isnan().all()
    louder = Microphone(gain=20, tilt=0, near=200, far=200)(batch, generator)[..., 0]
    assert 0.1 <= louder.min() < 0.11 and 9 < louder.max() <= 10


def test_mfcc_statistics_are_those_of_scipy_s_cosine_transform():
    from scipy.fft import dct

    decibels = np.random.default_rng(0).uniform(-10, 10, (48, 30)).astype(np.float32)
    decibels -= decibels.mean(0) + 20  # all frames are equally loud
    cepstra = dct(decibels + 50, axis=0)[:20] / 2
    changes = np.sqrt((np.diff(cepstra) ** 2).sum(1) / 30)
    expected = np.c_[dct(cepstra)[:, :6] / 60, cepstra.std(1), changes]
    np.testing.assert_allclose(mfcc_statistics(decibels).view(20, 8), expected, atol=2e-3)
