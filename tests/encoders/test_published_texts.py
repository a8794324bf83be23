"""Each setting in a text model's files gives its own library's vectors, or is refused by name."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers
from torch import nn
from torch.nn.functional import normalize
from torch.testing import assert_close

from contrastive.encoders import TextEncoder, text_encoder
from contrastive.errors import UserError
from contrastive.modalities.huggingface import find_file
from contrastive.modalities.text.model import POOLINGS, Prompts
from contrastive.modalities.text.sentence_export import export_sentence_model
from tests.tiny_models import edit_json, tiny_model

TEXTS = ["a red cat sits on the mat", "dog", "a bird flies far away " * 6, "blue bird"]
MODEL, MODULE = "config_sentence_transformers.json", "sentence_bert_config.json"
PROMPTS = {"query": "the blue ", "document": "far ", "topic": "on a green "}
CHAT = "{% for message in messages %}the {{ message.content }} away{% endfor %}"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    parent = tmp_path_factory.mktemp("models")
    library(tiny_model("bert", parent)).save(str(parent / "saved"), create_model_card=False)
    return parent / "saved"


@pytest.fixture
def model(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def library(folder):
    return SentenceTransformer(str(folder), device="cpu")


def assert_same(encoder, folder, unit=False):
    theirs = library(folder)
    methods = {None: theirs.encode, "query": theirs.encode_query, "key": theirs.encode_document}
    for encoder.side, method in methods.items():
        ours = encoder.eval()(TEXTS)
        assert_close(normalize(ours) if unit else ours, method(TEXTS, convert_to_tensor=True))
    encoder.side = None


def assert_honoured(folder):
    """On loading, in a checkpoint, and in an export."""
    encoder = text_encoder(folder)
    rebuilt = TextEncoder.rebuild(json.loads(json.dumps(encoder.description())))
    rebuilt.load_state_dict(encoder.state_dict())
    assert_same(rebuilt, folder)
    export_sentence_model(rebuilt, nn.Identity(), folder.parent / "out")
    assert_same(encoder, folder.parent / "out", unit=True)


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        (MODEL, {"prompts": PROMPTS}),
        (MODEL, {"prompts": PROMPTS, "default_prompt_name": "topic"}),
        (MODEL, {"prompts": {"query": "red ", "document": ""}, "default_prompt_name": "query"}),
        (MODEL, {"truncate_dim": 5}),
        ("tokenizer_config.json", {"truncation_side": "left"}),
    ],
)
def test_a_saved_setting_is_honoured(model, file, settings):
    edit_json(model / file, **settings)
    assert_honoured(model)


def test_each_pooling_can_leave_out_the_prompt(model):
    edit_json(model / MODEL, prompts=PROMPTS)
    edit_json(model / "1_Pooling/config.json", pooling_mode=POOLINGS, include_prompt=False)
    assert_honoured(model)


def test_a_decoder_that_is_not_causal_sees_and_pools_all_tokens(tmp_path):
    folder = tiny_model("llama", tmp_path)
    edit_json(folder / "config.json", is_causal=False)
    assert_honoured(folder)


def test_a_towers_prompt_is_the_default_of_its_export(model, tmp_path):
    encoder = text_encoder(model).eval()
    expected = normalize(encoder([f"red {text}" for text in TEXTS]))
    encoder.prompts, encoder.side = encoder.prompts.with_sides(key="red "), "key"
    export_sentence_model(encoder, nn.Identity(), tmp_path / "out")
    assert_close(library(tmp_path / "out").encode(TEXTS, convert_to_tensor=True), expected)


@pytest.mark.parametrize(
    ("prompts", "query", "key"),
    [
        (Prompts({"passage": "p"}), "", "p"),
        (Prompts({"topic": "t"}, "t"), "t", "t"),
        (Prompts({"topic": "t"}, "t").with_sides(query="q", key="auto"), "q", "t"),
        (Prompts({"query": "q", "passage": "p"}).with_sides(key=None), "q", ""),
    ],
)
def test_each_side_finds_its_prompt(prompts, query, key):
    assert (prompts.of("query"), prompts.of("key")) == (query, key)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config.json", "auto_map", {"AutoModel": "modeling.Own"}),
        ("config.json", "quantization_config", {"quant_method": "gptq"}),
        ("tokenizer_config.json", "auto_map", {"AutoTokenizer": ["own.Own", None]}),
        ("tokenizer_config.json", "split_special_tokens", True),
        (MODEL, "model_type", "SparseEncoder"),
        (MODEL, "query_prefix", "[Q] "),
        (MODULE, "query_length", 4),
        (MODULE, "processing_kwargs", {"text": {"padding": "max_length"}}),
        (MODULE, "transformer_task", "fill-mask"),
        (MODULE, "modality_config", {"text": {"method": "forward", "method_output_name": "x"}}),
        ("1_Pooling/config.json", "pooling_mode_median", True),
    ],
)
def test_any_other_setting_is_refused_by_name(model, file, key, value):
    edit_json(model / file, **{key: value})
    with pytest.raises(UserError, match=key):
        text_encoder(model)


def test_a_module_of_the_models_own_code_is_refused(model):
    modules = json.loads((model / "modules.json").read_text())
    modules[0]["type"] = "custom_st.Transformer"
    (model / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(UserError, match=r"custom_st\.Transformer module"):
        text_encoder(model)


def test_another_similarity_than_the_cosine_is_named(model, capsys):
    edit_json(model / MODEL, similarity_fn_name="dot")
    text_encoder(model)
    assert "similarity_fn_name=dot" in capsys.readouterr().out


def test_a_chat_template_is_refused_where_the_library_would_use_it(model, tmp_path):
    (model / "chat_template.jinja").write_text(CHAT)
    assert_same(text_encoder(model), model)  # it was saved as a model of bare texts
    plain = tiny_model("llama", tmp_path)
    bare = text_encoder(plain).eval()(TEXTS)
    (plain / "chat_template.jinja").write_text(CHAT)
    library(plain).save(str(tmp_path / "chats"), create_model_card=False)
    for folder in (plain, tmp_path / "chats"):
        with pytest.raises(UserError, match=r"chat_template .* pooling=lasttoken"):
            text_encoder(folder)
        assert_close(text_encoder(folder, pooling="lasttoken").eval()(TEXTS), bare)


def test_an_export_keeps_the_special_tokens_and_makes_no_new_one(tmp_path):
    folder = tiny_model("gpt2", tmp_path)
    vocabulary = {token: i for i, token in enumerate(["!", "a", "!!", "Ġ", "<end>", "<mask>"])}
    pieces = Tokenizer(models.BPE(vocabulary, [("!", "!")]))
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    mask = AddedToken("<mask>", lstrip=True, special=True)
    own = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, eos_token="<end>", mask_token=mask
    )
    own.save_pretrained(folder)
    export_sentence_model(text_encoder(folder), nn.Identity(), tmp_path / "out")
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert exported("a!! <mask>").input_ids == own("a!! <mask>").input_ids == [1, 2, 5]
    assert exported.special_tokens_map == own.special_tokens_map | {"pad_token": "<end>"}


def test_siglips_tokenizer_is_read_from_its_tokenizer_json(tmp_path):
    folder = tiny_model("siglip", tmp_path)
    expected = text_encoder(folder).eval()(["red cat", "dog"])
    edit_json(folder / "tokenizer_config.json", tokenizer_class="SiglipTokenizer")
    assert_close(text_encoder(folder).eval()(["red / cat", "<dog>"]), expected)


def test_offline_a_cache_that_may_lack_a_setting_is_refused(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--local--tiny", "0" * 40
    snapshot = shutil.copytree(tiny_model("bert", tmp_path), repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=rf"has a modules\.json.* name the folder {snapshot}"):
        text_encoder("local/tiny")

    def mirror(name, file):
        answer = OSError()
        answer.response = SimpleNamespace(status_code=404)
        raise huggingface_hub.errors.LocalEntryNotFoundError(file) from answer

    with monkeypatch.context() as online:
        online.setattr(huggingface_hub, "hf_hub_download", mirror)
        assert find_file("local/tiny", "modules.json") is None
    assert torch.equal(*(text_encoder(name).eval()(TEXTS) for name in ("local/tiny", snapshot)))
