"""Published speech encoders, Whisper's and wav2vec2's, as encoders of sounds of any length."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, pad
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence

from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modalities.audio.encoder import SoundEncoder, as_sound
from contrastive.modalities.audio.sound import Waveform
from contrastive.modalities.series.encoder import each
from contrastive.modalities.series.series import steps_of
from contrastive.models.base import device_of
from contrastive.models.freezing import Freeze
from contrastive.models.weights import File
from contrastive.runtime.products import FastLinear

MAX_SECONDS = 30
SAMPLES_AT_ONCE = 2**20  # of all clips in one pass, padding included: about a minute
WHISPER_STRIDE = 320  # samples for each of its frames
WHISPER_STEP = 3_200  # padded lengths are multiples of this, so that many clips share a pass


class SpeechModel(nn.Module):
    """The first `layer` transformer layers of a model: N clips (T,) -> their frames (F, D).

    Args:
        layer: as the library numbers its `hidden_states`, from 1. Later layers are dropped.
    """

    model: Any

    def __init__(self, model: Any, layer: int) -> None:
        super().__init__()
        self.model, self.layer, depth = model, layer, len(model.encoder.layers)
        if type(layer) is not int or not 1 <= layer <= depth:
            raise UserError(f"layer must be auto, or from 1 to {depth}, not {layer!r}.")
        del model.encoder.layers[layer:]
        if layer < depth and getattr(model.config, "do_stable_layer_norm", True):
            model.encoder.layer_norm = nn.Identity()  # it belongs after the last layer
        self.register_load_state_dict_pre_hook(huggingface.rename_old_keys)

    def padded_length(self, samples: int) -> int:
        """How many samples the model is given for a clip. It depends on no other clip."""
        raise NotImplementedError

    def frames(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """For the clips of one pass."""
        raise NotImplementedError

    def passes(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """The places of the clips that may share a pass, longest first."""
        yield sorted(range(len(lengths)), key=lambda place: -lengths[place])

    def forward(self, clips: Sequence[Tensor]) -> list[Tensor]:
        lengths = [self.padded_length(len(clip)) for clip in clips]
        found: dict[int, Tensor] = {}
        for places in self.passes(lengths):
            while places:
                count = max(1, SAMPLES_AT_ONCE // lengths[places[0]])
                part, places = places[:count], places[count:]
                found.update(zip(part, self.frames([clips[place] for place in part]), strict=True))
        return [found[place] for place in range(len(clips))]


class Whisper(SpeechModel):
    """Whisper's encoder, on a clip and `silence` seconds after it, where the library pads to 30.

    The model needs some silence to attend to. Training, where it is most of the cost, does with
    half. Only the clip's own frames are returned.
    """

    _filters: Tensor

    def __init__(self, model: Any, layer: int, silence: float) -> None:
        super().__init__(model, layer)
        if type(silence) not in (int, float) or not 0 <= silence < math.inf:
            raise UserError(f"silence must be a number of seconds, 0 or more, not {silence!r}.")
        extractor = huggingface.library().WhisperFeatureExtractor(model.config.num_mel_bins)
        self.size, self.hop, self.rate = extractor.n_fft, extractor.hop_length, 16_000
        self.silence, self.longest = silence, model.config.max_source_positions * WHISPER_STRIDE
        filters = torch.tensor(extractor.mel_filters.T, dtype=torch.float32)
        self.register_buffer("_filters", filters, persistent=False)
        model.encoder.embed_positions.requires_grad_(False)  # sinusoids, which loading thaws

    def padded_length(self, samples: int) -> int:
        silence = self.silence / 2 if self.training else self.silence
        steps = math.ceil((samples + silence * self.rate) / WHISPER_STEP)
        return int(min(steps * WHISPER_STEP, self.longest))

    def passes(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """The model has no mask, so they are of one length."""
        for places in super().passes(lengths):
            yield from (list(run) for _, run in groupby(places, lengths.__getitem__))

    def frames(self, clips: Sequence[Tensor]) -> list[Tensor]:
        encoder, length = self.model.encoder, self.padded_length(len(clips[0]))
        x = self._log_mel(torch.stack([pad(clip, (0, length - len(clip))) for clip in clips]))
        # The library's own `forward` refuses any length but the longest.
        x = gelu(encoder.conv2(gelu(encoder.conv1(x)))).mT
        x = x + encoder.embed_positions.weight[: x.shape[1]]
        x = dropout(x, encoder.dropout, self.training)
        for layer in encoder.layers:
            x = layer(x, None)
        rows = zip(encoder.layer_norm(x), clips, strict=True)
        return [row[: math.ceil(len(clip) / WHISPER_STRIDE)] for row, clip in rows]

    def _log_mel(self, samples: Tensor) -> Tensor:
        """(N, T) -> (N, bands, T / hop): 1 + log10(power) / 4, down to 80 dB below the loudest."""
        with torch.autocast(samples.device.type, enabled=False):
            window = torch.hann_window(self.size, device=samples.device)
            spectra = torch.stft(samples, self.size, self.hop, window=window, return_complex=True)
            power = self._filters @ torch.view_as_real(spectra[..., :-1]).square().sum(3)
            levels = power.clamp(min=1e-10).log10()
            return 1 + levels.maximum(levels.amax((1, 2), keepdim=True) - 8) / 4


class Wav2Vec2(SpeechModel):
    """wav2vec2, HuBERT or WavLM. Their convolutions stay frozen, as in those models' papers.

    Args:
        normalize: whether each clip is brought to mean 0 and variance 1.
    """

    def __init__(self, model: Any, layer: int, normalize: bool) -> None:
        super().__init__(model, layer)
        self.normalize, self.shortest = normalize, 1
        convolutions = zip(model.config.conv_kernel, model.config.conv_stride, strict=True)
        for kernel, stride in reversed(list(convolutions)):
            self.shortest = (self.shortest - 1) * stride + kernel
        model.config.layerdrop = 0.0  # a skipped layer gets no gradient, which DDP refuses
        model.feature_extractor._freeze_parameters()
        # With its weight norm, or that norm's hook, it could not be pickled for a loader's process.
        if parametrize.is_parametrized(positions := model.encoder.pos_conv_embed.conv):
            parametrize.remove_parametrizations(positions, "weight")
            positions._load_state_dict_pre_hooks.clear()

    def padded_length(self, samples: int) -> int:
        return max(samples, self.shortest)

    def frames(self, clips: Sequence[Tensor]) -> list[Tensor]:
        # One by one, since the first convolution's norm spans time, and would count padding.
        inputs = [self._convolved(clip) for clip in clips]
        mask = pad_sequence([one.new_ones(len(one), dtype=torch.bool) for one in inputs], True)
        x = self.model.feature_projection(pad_sequence(inputs, batch_first=True))
        x = self.model.encoder(x[0] if isinstance(x, tuple) else x, attention_mask=mask)[0]
        return [row[: len(one)] for row, one in zip(x, inputs, strict=True)]

    def _convolved(self, clip: Tensor) -> Tensor:
        """(T,) -> (frames, C)."""
        if self.normalize:
            clip = (clip - clip.mean()) / (clip.var(correction=0) + 1e-7).sqrt()
        clip = pad(clip, (0, self.padded_length(len(clip)) - len(clip)))
        return self.model.feature_extractor(clip[None])[0].T


class SpeechEncoder(SoundEncoder):
    """N sounds -> (N, width): the mean of a layer over each sound's frames. See `speech_encoder`.

    Args:
        model: Whisper's, or one like wav2vec2's, from transformers.
        rate: the samples a second that it takes.
        normalize: see `Wav2Vec2`.
    """

    variant = "speech"
    views_option = "waveform"
    backbone: SpeechModel
    front_end: Waveform

    def __init__(
        self,
        model: Any,
        name: str,
        layer: int | str,
        silence: float,
        max_seconds: float | str,
        rate: int = 16_000,
        normalize: bool = False,
    ) -> None:
        super().__init__()
        self.name, self.silence, self.normalize = name, silence, normalize
        self.width, depth = model.config.hidden_size, len(model.encoder.layers)
        # Whisper's encoder ends in the middle of its model. Later layers serve only the task that
        # a model was trained on. Both were chosen on validation speakers.
        if model.config.model_type == "whisper":
            self.backbone = whisper = Whisper(model, depth if layer == "auto" else layer, silence)  # type: ignore[arg-type]
            limit = whisper.longest / rate
        else:
            middle = math.ceil(0.4 * depth)
            self.backbone = Wav2Vec2(model, middle if layer == "auto" else layer, normalize)  # type: ignore[arg-type]
            limit = math.inf
        seconds = min(MAX_SECONDS, limit) if max_seconds == "auto" else max_seconds
        self.front_end = Waveform(rate, seconds)  # type: ignore[arg-type]
        if self.front_end.max_seconds > limit:
            raise UserError(
                f"{name} hears at most {limit:g} s. Lower max_seconds, and cut long recordings "
                "into clips."
            )
        self.hears_more = self.front_end.max_seconds < limit

    def array(self, item: Any) -> np.ndarray:
        rate, most = self.front_end.rate, self.front_end.max_seconds
        return self.front_end(as_sound(item, most)).values[None, : round(most * rate)]

    def features(self, batch: Tensor) -> Tensor:
        return _means(self.backbone(_clips(batch)))

    def features_and_map(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        frames = self.backbone(_clips(batch))
        return _means(frames), pad_sequence(frames, batch_first=True)

    def encode_batch(self, items: Any, pipeline: Any = None) -> Tensor:
        """Without `prepare`, in which one long sound would pad all the others."""
        clips = (torch.tensor(array[0]) for array in each(self.array, items))
        with FastLinear():
            return _means(self.backbone([to_device(clip, device_of(self)) for clip in clips]))

    def filled_share(self, items: Any) -> float:
        samples = self.array(items[0]).shape[1]
        return float(samples / self.backbone.padded_length(samples))

    def items_at_once(self) -> int:
        return 256

    def example(self) -> Tensor:
        return torch.zeros(1, 1, self.front_end.rate // 10, device=device_of(self))

    def pretrained_lr_scale(self) -> float:
        return 0.05

    def description(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "config": huggingface.describe_model(self.backbone.model),
            "layer": self.backbone.layer,
            "silence": self.silence,
            "max_seconds": self.front_end.max_seconds,
            "rate": self.front_end.rate,
            "normalize": self.normalize,
        }

    @classmethod
    def rebuild(cls, saved: dict[str, Any]) -> Self:
        settings = dict(saved)
        return cls(huggingface.rebuild_model(settings.pop("config"), cls.kind), **settings)


def speech_encoder(
    name: File = "openai/whisper-tiny",
    pretrained: bool = True,
    layer: int | str = "auto",
    silence: float = 2.0,
    max_seconds: float | str = "auto",
    weights: File | None = None,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
    lora: int | None = None,
) -> SpeechEncoder:
    """The encoder of a Hugging Face model, by name or folder: Whisper, wav2vec2, HuBERT or WavLM.

    Args:
        layer: the transformer layer whose mean over time the features are, from 1. "auto" is the
            last of Whisper's encoder, and two fifths of the way through the others.
        silence: for Whisper, the seconds that follow each sound. 30 is the library's padding.
        max_seconds: the rest of a longer sound is not heard. "auto" is 30, Whisper's limit.
        weights: a state dict to use in place of the model's own.
        freeze, lr_scale, lora: see `BaseEncoder.tune`.
    """
    with huggingface.fetching(name := huggingface.locate(name)):
        model, reading = huggingface.load_model(name, "audio", pretrained, weights), {}
        if model.config.model_type != "whisper":
            extractor = huggingface.library().AutoFeatureExtractor.from_pretrained(
                name, trust_remote_code=False
            )
            reading = {"rate": extractor.sampling_rate, "normalize": extractor.do_normalize}
        encoder = SpeechEncoder(model, name, layer, silence, max_seconds, **reading)
    encoder.pretrained = pretrained or weights is not None
    return encoder.tune(freeze, lr_scale, lora)


def _clips(batch: Tensor) -> list[Tensor]:
    """(N, 1, T) -> each (T,), without its padding."""
    lengths = steps_of(batch).sum((1, 2)).tolist()
    return [row[0, :length] for row, length in zip(batch, lengths, strict=True)]


def _means(frames: Sequence[Tensor]) -> Tensor:
    return torch.stack([one.float().mean(0) for one in frames])
