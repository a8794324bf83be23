"""Hugging Face models small enough to build in a test, saved as a user's folder would be."""

import json
import shutil

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = "a red green blue cat dog bird sits runs flies on the mat far away".split()  # noqa: SIM905
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
LAYERS = SMALL | {"intermediate_size": 32}
VOCABULARY = ["[UNK]", "[PAD]", "[CLS]", *WORDS, "[SEP]"]
TEXT = LAYERS | {"vocab_size": len(VOCABULARY), "max_position_embeddings": 24}
IDS = {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": len(VOCABULARY) - 1}
VISION = LAYERS | {"image_size": 16, "patch_size": 8}
WHISPER = {"d_model": 16, "num_mel_bins": 20, "max_source_positions": 50}
WHISPER |= IDS | {"vocab_size": len(VOCABULARY), "decoder_start_token_id": 2}
WHISPER |= {"encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
WHISPER |= {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 4}
SPEECH = LAYERS | {"num_hidden_layers": 3, "conv_dim": [8, 8], "conv_stride": [20, 16]}
SPEECH |= {"conv_kernel": [20, 20], "num_conv_pos_embeddings": 4}
STABLE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}
SPEECH_MODELS = {
    "whisper": lambda t: t.WhisperForConditionalGeneration(t.WhisperConfig(**WHISPER)),
    "wav2vec2": lambda t: t.Wav2Vec2ForCTC(t.Wav2Vec2Config(**SPEECH)),
    "hubert": lambda t: t.HubertModel(t.HubertConfig(**SPEECH, **STABLE)),
    "wavlm": lambda t: t.WavLMModel(t.WavLMConfig(**SPEECH)),
}
MODELS = {
    "bert": lambda t: t.BertForMaskedLM(t.BertConfig(**TEXT, **IDS)),
    "roberta": lambda t: t.RobertaModel(t.RobertaConfig(**TEXT, **IDS)),
    "mpnet": lambda t: t.MPNetModel(t.MPNetConfig(**TEXT, **IDS)),
    "distilbert": lambda t: t.DistilBertModel(t.DistilBertConfig(**TEXT, **IDS, hidden_dim=32)),
    "gpt2": lambda t: t.GPT2LMHeadModel(t.GPT2Config(**TEXT, **IDS)),
    "llama": lambda t: t.LlamaForCausalLM(t.LlamaConfig(**TEXT, **IDS)),
    "t5": lambda t: t.T5ForConditionalGeneration(
        t.T5Config(vocab_size=len(VOCABULARY), d_model=16, d_kv=8, d_ff=32, num_layers=1)
    ),
    "clip": lambda t: t.CLIPModel(
        t.CLIPConfig(text_config=TEXT | IDS, vision_config=VISION, projection_dim=12)
    ),
    "siglip": lambda t: t.SiglipModel(t.SiglipConfig(text_config=TEXT | IDS, vision_config=VISION)),
    "vit": lambda t: t.ViTForImageClassification(t.ViTConfig(**VISION)),
    "dinov2": lambda t: t.Dinov2Model(t.Dinov2Config(**SMALL, image_size=16, patch_size=8)),
    "ijepa": lambda t: t.IJepaModel(t.IJepaConfig(**VISION)),
    "deit": lambda t: t.DeiTModel(t.DeiTConfig(**VISION)),
    "resnet": lambda t: t.ResNetForImageClassification(
        t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[2, 1], layer_type="basic")
    ),
}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]


def tiny_model(kind, parent, padding_side="right"):
    """Save a model of this kind, with what prepares its inputs, and return its folder."""
    folder = parent / kind
    if kind in SPEECH_MODELS:
        SPEECH_MODELS[kind](transformers).save_pretrained(folder)
        if kind == "whisper":  # which hears a second
            transformers.WhisperFeatureExtractor(20, chunk_length=1).save_pretrained(folder)
        else:
            extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=kind != "wavlm")
            extractor.save_pretrained(folder)
        return folder
    MODELS[kind](transformers).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(VOCABULARY)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    ends = [("[CLS]", IDS["bos_token_id"]), ("[SEP]", IDS["eos_token_id"])]
    words.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=ends)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[PAD]", unk_token="[UNK]", padding_side=padding_side
    ).save_pretrained(folder)
    transformers.ViTImageProcessor(size=16, image_mean=MEAN, image_std=STD).save_pretrained(folder)
    return folder


def edit_json(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def sentence_model(plain, parent):
    """A copy of the model in `plain`, saved as sentence-transformers would save it."""
    folder = shutil.copytree(plain, parent / "sentences")
    modules = {"Transformer": "", "Pooling": "1_Pooling"}
    listed = [{"type": f"sentence_transformers.models.{k}", "path": v} for k, v in modules.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return folder
