"""Static text towers."""

import signal

import pytest
import torch
import transformers
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from contrastive import load_encoder
from contrastive.cli.main import main
from contrastive.encoders import static_encoder
from contrastive.errors import UserError
from contrastive.modalities.text.tokenizer import TokenCache
from tests.pairs.tables import arguments, text_table, train, write_rows
from tests.runs import assert_same_state, checkpoint, fault, finish, spawn, summary
from tests.tiny_models import VOCABULARY, WORDS, tiny_model

TEXTS = ["a red cat sits on the mat", "bird", "far  away zebra", ""]
ODD = [
    "It's  a Café,\tnaïve\n(really)!",
    " e \u0301 ΟΔΟΣ ΟΔΟΣ. 中文 a\xa0b\u200b [MASK]x \x1f ",
    "the cat " * 30,
    "",
]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny_model("bert", tmp_path_factory.mktemp("models"))


def static_pairs(folder, bert):
    return ["experiment=static_text", *text_table(folder), f"query_encoder.name={bert}"]


@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5", "clip"])
def test_a_text_starts_as_the_mean_of_the_models_token_vectors(tmp_path, kind):
    folder = tiny_model(kind, tmp_path)
    model = transformers.AutoModel.from_pretrained(folder)
    table = getattr(model, "text_model", model).get_input_embeddings().weight
    found = static_encoder(folder, max_length=4).eval()(TEXTS)
    tokens = [[VOCABULARY.index(w) if w in WORDS else 0 for w in t.split()[:4]] for t in TEXTS[:3]]
    expected = torch.stack([table[own].mean(0) for own in tokens])
    torch.testing.assert_close(found[:3], expected * 0.05 / table.square().mean().sqrt())
    assert not found[3].any()


def test_a_narrower_table_keeps_the_leading_singular_directions(bert):
    whole, narrow = (static_encoder(bert, width=w).backbone.weight for w in (None, 3))
    ratios = torch.linalg.svdvals(narrow) / torch.linalg.svdvals(whole)[:3]
    torch.testing.assert_close(ratios, ratios[:1].expand(3))
    with pytest.raises(UserError, match="width 16, not 17"):
        static_encoder(bert, width=17)


@pytest.mark.parametrize("splitter", ["BertPreTokenizer", "Whitespace", "ByteLevel", "Metaspace"])
def test_cached_tokens_are_the_tokenizers_own(splitter, monkeypatch):
    tokenizer = Tokenizer(models.BPE(unk_token="?"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.BertNormalizer()])
    tokenizer.pre_tokenizer = getattr(pre_tokenizers, splitter)()
    tokenizer.train_from_iterator(
        ODD, trainers.BpeTrainer(vocab_size=70, special_tokens=["?", "[MASK]"], show_progress=False)
    )
    cache = TokenCache(tokenizer, 40)
    assert cache.by_words == (splitter in ("BertPreTokenizer", "Whitespace"))
    for room, texts in ((10**6, ODD[:2]), (10**6, ODD), (0, ODD[::-1])):
        monkeypatch.setattr("contrastive.modalities.text.tokenizer.MOST_BYTES", room)
        expected = [tokenizer.encode(text, add_special_tokens=False).ids[:40] for text in texts]
        tokens, lengths = cache(texts)
        assert tokens.tolist() == [token for own in expected for token in own]
        assert lengths.tolist() == list(map(len, expected))


@pytest.mark.parametrize("projector", ["null", "[8]"])
def test_the_export_gives_the_same_vectors_in_sentence_transformers(
    tmp_path, bert, projector, capsys
):
    own = ["epochs=2", "query_encoder.max_length=5", f"projector.hidden={projector}"]
    assert train(tmp_path / "run", *static_pairs(tmp_path, bert), *own) == 0
    folder = tmp_path / "export"
    assert main(["export", f"checkpoint={tmp_path / 'run'}", f"output={folder}"]) == 0
    ours = load_encoder(tmp_path / "run")(TEXTS)
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, convert_to_tensor=True)
    torch.testing.assert_close(theirs, ours, atol=1e-5, rtol=0)
    more = [f"model={folder}", *text_table(tmp_path), "data=pairs", "epochs=1"]
    assert train(tmp_path / "more", *more) == 0
    assert "static_encoder" in (tmp_path / "more" / "config.yaml").read_text()
    again = tmp_path / "again.safetensors"
    assert main(["export", f"model={folder}", f"output={again}"]) == 0
    torch.testing.assert_close(load_encoder(again)(TEXTS), ours)
    assert main(["export", f"model={folder}", f"output={tmp_path / 'model.onnx'}"]) == 1
    assert "A static tower has no ONNX export" in capsys.readouterr().err


@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_model2vec_folder_gives_the_mean_of_its_known_tokens(tmp_path, bert, is_quantised):
    tensors = {"embeddings": (table := torch.randn(len(VOCABULARY), 4))}
    if is_quantised:
        mapping, weights = torch.arange(len(table)) % 5, torch.rand(len(table))
        tensors = {"embeddings": table[:5], "mapping": mapping, "weights": weights}
        table = table[mapping] * weights[:, None]
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "tokenizer.json").write_bytes((bert / "tokenizer.json").read_bytes())
    (tmp_path / "config.json").write_text('{"model_type": "model2vec"}')
    (found,) = static_encoder(tmp_path).eval()(["zebra red okapi cat"])
    expected = table[VOCABULARY.index("red")] + table[VOCABULARY.index("cat")]
    torch.testing.assert_close(found / found.norm(), expected / expected.norm())


def test_one_column_learns_its_classes(tmp_path, bert):
    rows = [
        {"text": f"{word} {one} {other}", "intent": place % 2}
        for place, word in enumerate(WORDS[:4])
        for one in WORDS[4:9]
        for other in WORDS[9:]
    ]
    data = ["data=table", write_rows(tmp_path / "t.jsonl", rows)[0], "data.input=text"]
    data += ["data.positives=intent", "data.columns.label=intent", f"encoder.name={bert}"]
    assert train(tmp_path / "run", "encoder=static", *data, "epochs=4") == 0
    results = summary(tmp_path / "run")
    before = results["baselines"]["untrained"]["retrieval"]["item_to_item"]["map"]
    assert before < 0.8 < 0.95 < results["retrieval"]["item_to_item"]["map"]


def test_a_killed_run_ends_bit_identical(tmp_path, bert):
    settings = [*static_pairs(tmp_path, bert), "checkpoint_minutes=0", "batch_size=4", "epochs=3"]
    kill = fault("Signal", 8, number=int(signal.SIGKILL))
    process = spawn(*arguments(tmp_path / "killed", *settings, kill))
    assert train(tmp_path / "whole", *settings) == 0
    assert finish(process)[0] == -signal.SIGKILL
    assert 0 < checkpoint(tmp_path / "killed")["global_step"] < 8
    assert train(tmp_path / "killed", *settings, "resume=true") == 0
    assert_same_state(tmp_path / "whole", tmp_path / "killed")
