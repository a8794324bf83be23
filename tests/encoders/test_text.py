"""Text encoders against the model run on one text at a time, and against sentence-transformers."""

import itertools
import json

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from contrastive.encoders import MLP, TextEncoder, Tower, text_encoder
from contrastive.errors import UserError
from contrastive.modalities.text import model as text_model
from contrastive.modalities.text.model import POOLINGS, group_sizes
from contrastive.modalities.text.sentence_export import export_sentence_model
from tests.tiny_models import tiny_model

TEXTS = ["a red cat sits on the mat", "dog", "a bird flies far away " * 3, "blue bird", "zebra"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny_model("bert", tmp_path_factory.mktemp("models"))


def sentence_model(path):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(path), device="cpu")


def alone(folder, text):
    """What the library gives for one text, without padding."""
    tokens = transformers.AutoTokenizer.from_pretrained(folder)([text], return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(folder)
    if folder.name == "siglip":
        ids = nn.functional.pad(tokens.input_ids, (0, 24 - tokens.input_ids.shape[1]), value=1)
        return model.get_text_features(ids).pooler_output[0]
    if folder.name == "clip":
        return model.get_text_features(tokens.input_ids).pooler_output[0]
    hidden = (model.encoder if folder.name == "t5" else model)(tokens.input_ids)[0][0]
    return hidden[-1] if folder.name == "llama" else hidden.mean(0)


@pytest.mark.parametrize(
    "kind", ["bert", "roberta", "mpnet", "distilbert", "gpt2", "llama", "t5", "clip", "siglip"]
)
def test_a_text_has_the_same_vector_as_alone_though_its_tokenizer_pads_left(kind, tmp_path):
    folder = tiny_model(kind, tmp_path, padding_side="left")
    encoder = text_encoder(folder).eval()
    vectors = encoder(TEXTS)
    torch.testing.assert_close(vectors, torch.stack([alone(folder, text) for text in TEXTS]))
    vectors.sum().backward()  # DDP refuses a parameter without a gradient
    assert all(p.grad is not None for p in encoder.parameters() if p.requires_grad)

    rebuilt = TextEncoder.rebuild(json.loads(json.dumps(encoder.description()))).eval()
    rebuilt.load_state_dict(encoder.state_dict())
    torch.testing.assert_close(rebuilt(TEXTS), vectors)
    assert encoder(["cat " * 100]).isfinite().all()  # within the position table


def test_groups_change_neither_vectors_nor_gradients(bert, monkeypatch):
    encoder, results = text_encoder(bert).eval(), []
    for cost in (0, 10**6):
        monkeypatch.setitem(text_model.PASS_COST, "cpu", cost)
        vectors = encoder(TEXTS)
        loss = (vectors * torch.arange(80).view(5, 16).sin()).sum()
        results.append([vectors, *torch.autograd.grad(loss, list(encoder.parameters()))])
    torch.testing.assert_close(*results)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(0, 60))
def test_groups_cost_no_more_than_any_other_cut(lengths, pass_cost):
    lengths = sorted(lengths)

    def cost(ends):
        spans = itertools.pairwise([0, *ends])
        return sum(pass_cost + (end - start) * lengths[end - 1] for start, end in spans)

    inner = range(1, len(lengths))
    cuts = [c for count in range(len(lengths)) for c in itertools.combinations(inner, count)]
    ends = list(itertools.accumulate(group_sizes(torch.tensor(lengths), pass_cost)))
    assert ends[-1] == len(lengths)
    assert cost(ends) == min(cost([*cut, len(lengths)]) for cut in cuts)


def test_a_long_text_is_cut_and_counted(bert, capsys):
    encoder = text_encoder(bert, max_length=6).eval()
    vectors = encoder(["a red cat sits " + "dog " * 10_000, "a red cat sits", "dog"])
    torch.testing.assert_close(vectors[0], vectors[1])
    assert "1 of 3 texts are cut to max_length, 6 tokens" in capsys.readouterr().out


def test_dropout_can_be_switched_off(bert):
    own, off = text_encoder(bert), text_encoder(bert, dropout=0)
    assert not torch.equal(own(TEXTS), own(TEXTS))
    assert torch.equal(off(TEXTS), off(TEXTS))


@pytest.mark.parametrize("pooling", POOLINGS)
def test_an_export_gives_the_same_vectors_in_sentence_transformers(bert, pooling, tmp_path):
    encoder = text_encoder(bert, pooling=pooling, max_length=12)
    projector = MLP(16, [24], 8, final_batch_norm=True, dropout=0.1, standardize=True)
    tower = Tower(encoder, nn.Sequential(projector, nn.LayerNorm(8), nn.GELU()))
    for _ in range(20):  # so that BatchNorm's statistics are not their start
        tower(TEXTS)
    ours = tower.eval()(TEXTS)
    export_sentence_model(encoder, tower.projector, tmp_path / "out")
    theirs = sentence_model(tmp_path / "out").encode(TEXTS, convert_to_tensor=True)
    torch.testing.assert_close(theirs, ours, atol=1e-4, rtol=0)
    torch.testing.assert_close(text_encoder(tmp_path / "out").eval()(TEXTS), theirs)


@pytest.mark.parametrize("kind", ["roberta", "llama", "t5", "clip"])
def test_other_architectures_export_too(kind, tmp_path):
    encoder = text_encoder(tiny_model(kind, tmp_path, padding_side="left"))
    export_sentence_model(encoder, nn.Identity(), tmp_path / "out")
    theirs = sentence_model(tmp_path / "out").encode(TEXTS, convert_to_tensor=True)
    torch.testing.assert_close(theirs, Tower(encoder, nn.Identity()).eval()(TEXTS))


def test_a_model_that_sentence_transformers_saved_keeps_its_settings(bert, tmp_path):
    export_sentence_model(text_encoder(bert, pooling="cls"), nn.Linear(16, 4), tmp_path / "ours")
    model = sentence_model(tmp_path / "ours")
    model.max_seq_length = 5
    model.save(str(tmp_path / "theirs"), create_model_card=False)
    vectors = text_encoder(tmp_path / "theirs").eval()(TEXTS)
    torch.testing.assert_close(vectors, model.encode(TEXTS, convert_to_tensor=True))


def test_an_export_replaces_only_an_earlier_export(bert, tmp_path):
    encoder = text_encoder(bert)
    export_sentence_model(encoder, nn.Linear(16, 4), tmp_path / "out")
    with pytest.raises(UserError, match="no module for the projector's Softmax"):
        export_sentence_model(encoder, nn.Softmax(1), tmp_path / "out")
    assert (tmp_path / "out" / "2_Dense").exists()
    export_sentence_model(encoder, nn.Identity(), tmp_path / "out")
    assert not (tmp_path / "out" / "2_Dense").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    with pytest.raises(UserError, match="not an earlier output"):
        export_sentence_model(encoder, nn.Identity(), bert)


@pytest.mark.parametrize(
    ("options", "items", "message"),
    [
        ({"max_length": 25}, TEXTS, "from 3 to this model's 24"),
        ({"pooling": "median"}, TEXTS, "pooling must be"),
        ({"dropout": 1.5}, TEXTS, "dropout must be"),
        ({}, "a cat", "single one in a list"),
        ({}, [], "empty"),
        ({}, ["a cat", None], "item 1 is of type NoneType"),
    ],
)
def test_bad_input_is_named(bert, options, items, message):
    with pytest.raises(UserError, match=message):
        text_encoder(bert, **options)(items)


def test_a_folder_that_is_no_text_model_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"Could not load .* save_pretrained"):
        text_encoder(tmp_path)
    with pytest.raises(UserError, match="is not a model for texts"):
        text_encoder(tiny_model("vit", tmp_path))
