"""Runs that learn from a frozen model's vectors: a teacher's, or the start's neighbours."""

import json
import signal

import pytest
import torch
import transformers
from pytorch_lightning import Trainer
from torch.nn.functional import normalize
from torch.utils.data import DataLoader

from contrastive import (
    ContrastiveModule,
    Head,
    PairDataModule,
    TableDataModule,
    Teacher,
    load_encoder,
)
from contrastive.cli.main import main
from contrastive.encoders import VectorEncoder, small_cnn, static_encoder, text_encoder
from contrastive.errors import UserError
from contrastive.evaluation import probes
from contrastive.evaluation.features import encode
from contrastive.evaluation.neighbours import neighbours_of
from contrastive.heads import BYOLLoss, CoSENT
from contrastive.methods import AllViews
from contrastive.modalities.text.encoder import TextEncoder
from contrastive.noise import Bank, Queue
from tests.kinds.tables import SMALL, everything, overrides, read_csv, train, write_csv
from tests.runs import assert_same_state, checkpoint, fault, finish, spawn, summary
from tests.tiny_models import IDS, TEXT, edit_json, tiny_model

BRIEF = ["evaluation.baselines=false", "epochs=1", "monitor.every_n_steps=0"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return everything(tmp_path_factory.mktemp("taught"))


@pytest.fixture(scope="module")
def bert(table):
    return table.parent / "bert"


@pytest.fixture(scope="module")
def pairs(table):
    """The two columns share their texts, so that a shared tower numbers them jointly."""
    texts = list(dict.fromkeys(row["text"] for row in read_csv(table)))
    rows = [{"q": texts[n], "k": texts[n + 9], "hard": texts[n + 20]} for n in range(24)]
    for n, row in enumerate(rows):
        row["split"] = "train" if n < 16 else "test"
    return write_csv(table.parent / "pairs.csv", rows)


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    folder = tiny_model("bert", tmp_path_factory.mktemp("reranker"))
    config = transformers.BertConfig(**TEXT, **IDS, num_labels=1, initializer_range=1.0)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return folder


def fit(module, data, steps=2, **resume):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = Trainer(max_steps=steps, limit_val_batches=0, accelerator="cpu", **quiet)
    trainer.fit(module, data, **resume)
    return trainer


def texts_of(table, **options):
    return TableDataModule(table, "text", columns={"label": "colour"}, batch_size=8, **options)


def centred_cosines(encoder, items):
    with torch.no_grad():
        x = encoder.eval()(items)
    return (x := normalize(x - x.mean(0))) @ x.T


def test_the_teacher_reads_each_training_item_once_and_no_other(table, bert, monkeypatch):
    read, encode = [], TextEncoder.encode_batch
    monkeypatch.setattr(
        TextEncoder, "encode_batch", lambda self, items: read.extend(items) or encode(self, items)
    )
    module = ContrastiveModule(static_encoder(bert), teacher=bert)
    fit(module, data := texts_of(table), steps=8)
    train_set = data.data.train
    items = train_set[rows := torch.arange(len(train_set))].items
    assert len(data.data.test) and sorted(read) == sorted(items)
    scores = module.learner.soft_targets.scores(rows, rows)
    torch.testing.assert_close(
        scores, centred_cosines(text_encoder(bert), items), atol=1e-4, rtol=0
    )
    assert not any("teacher" in key or "soft" in key for key in module.state_dict())


def test_the_student_comes_to_agree_with_the_teacher(table, bert):
    student, data = static_encoder(bert, pretrained=False, dropout=0), texts_of(table)
    items = data.training_items()
    wanted = centred_cosines(text_encoder(bert), items)

    def error():
        return (centred_cosines(student, items) - wanted).square().mean()

    before = error()
    fit(ContrastiveModule(student, teacher=Teacher(bert, temperature=0.2)), data, steps=40)
    assert error() < before / 2


class Hinge(Head):
    def loss(self, scores, positive, negative):
        hardest = scores.masked_fill(~negative, -torch.inf).amax(1)
        return (9 + hardest - scores.masked_fill(~positive, 0).sum(1)).relu()


@pytest.mark.parametrize("parts", [{"noise": Queue(16)}, {"noise": Bank(16)}, {"head": Hinge()}])
def test_stored_noise_and_a_head_of_the_users_are_taught(table, bert, parts):
    module = ContrastiveModule(static_encoder(bert), teacher=bert, **parts)
    assert fit(module, texts_of(table)).logged_metrics["train/loss"] > 0


def test_micro_batches_change_nothing(table, bert):
    students = [text_encoder(bert, dropout=0) for _ in range(2)]
    for student, size in zip(students, (None, 3), strict=True):
        sgd = lambda groups: torch.optim.SGD(groups, lr=1.0)  # noqa: E731
        module = ContrastiveModule(student, teacher=bert, micro_batch_size=size, optimizer=sgd)
        fit(module, texts_of(table))
    torch.testing.assert_close(*(student.state_dict() for student in students))


@pytest.mark.parametrize("is_cross", [False, True])
def test_pairs_get_the_teachers_own_scores(pairs, bert, reranker, is_cross):
    module = ContrastiveModule(static_encoder(bert), teacher=reranker if is_cross else bert)
    fit(module, data := PairDataModule(pairs, "q", "k", "hard", batch_size=4, leaks="keep"))
    pairing, batch = module.learner.pairing, data.data.train[[3]]
    numbers = torch.cat([batch.partners.tags, batch.partners.negatives])
    tags = pairing.query_contents[batch.tags], pairing.key_contents[numbers]
    query, keys = batch.items, batch.partners.items
    if is_cross:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(reranker)
        tokens = transformers.AutoTokenizer.from_pretrained(reranker)(query * 2, keys)
        wanted = model(**tokens.convert_to_tensors("pt")).logits.T
    else:
        encoder = text_encoder(bert).eval()
        wanted = normalize(encoder(query)) @ normalize(encoder(keys)).T
    torch.testing.assert_close(module.learner.soft_targets.scores(*tags), wanted, atol=1e-4, rtol=0)


def test_a_published_teacher_sees_small_images_at_three_times_their_size(table, tmp_path):
    folder = tiny_model("dinov2", tmp_path)
    edit_json(folder / "preprocessor_config.json", size={"height": 64, "width": 64})
    for asked, size in {"auto": 24, 16: 16}.items():
        module = ContrastiveModule(small_cnn(8), teacher=Teacher(folder, image_size=asked))
        fit(module, TableDataModule(table, "image", batch_size=8), steps=1)
        assert module.teacher.models[0].image_size == size


def test_what_cannot_be_taught_is_refused_with_the_reason(table, pairs, bert, reranker):
    unmined = PairDataModule(pairs, "q", "k", leaks="keep")
    for reason, parts, data in [
        ("forward.z1, z2", {"head": BYOLLoss()}, None),
        ("CoSENT does not score", {"head": CoSENT()}, None),
        ("place of the labels", {"pairing": AllViews(use_labels=True)}, None),
        ("place of positives", {}, texts_of(table, positives="patient")),
        ("have no others", {}, texts_of(table, positives="neighbours")),
        ("in place of a DataLoader", {}, DataLoader(["a cat", "a dog"], 2)),
        ("does not read texts", {"teacher": small_cnn(8)}, texts_of(table)),
        ("scores pairs of texts", {"teacher": reranker}, texts_of(table)),
        ("contrastive mine", {"teacher": reranker}, unmined),
    ]:
        with pytest.raises(UserError, match=reason):
            fit(ContrastiveModule(static_encoder(bert), **{"teacher": bert} | parts), data)


def test_a_checkpoint_loads_without_its_teacher_and_goes_on_only_with_it(table, bert, tmp_path):
    module, file = ContrastiveModule(static_encoder(bert), teacher=bert), tmp_path / "a.ckpt"
    fit(module, texts_of(table)).save_checkpoint(file)
    with pytest.raises(UserError, match="Pass it in again"):
        fit(ContrastiveModule.load_from_checkpoint(file), texts_of(table), 3, ckpt_path=file)
    other = ContrastiveModule(static_encoder(bert), teacher=text_encoder(bert, pretrained=False))
    with pytest.raises(UserError, match="not the one that the run began with"):
        fit(other, texts_of(table), 3, ckpt_path=file)


@pytest.mark.parametrize("source", ["teacher", "neighbours"])
def test_a_stopped_run_resumes_exactly(table, bert, tmp_path, source):
    words = [
        *overrides(table, "text"),
        *BRIEF,
        f"teacher={bert if source == 'teacher' else 'null'}",
    ]
    assert train(tmp_path / "whole", *words) == 0
    assert train(tmp_path / "cut", *words, fault("Signal", 3, number=int(signal.SIGTERM))) != 0
    assert train(tmp_path / "cut", *words, "resume=true") == 0
    assert_same_state(tmp_path / "whole", tmp_path / "cut")
    assert checkpoint(tmp_path / "cut")[source] is not None


def test_a_run_teaches_on_two_processes_and_its_training_rows_are_not_tested(table, tmp_path):
    data, runs = [*overrides(table, "row"), *BRIEF], [tmp_path / "teacher", tmp_path / "student"]
    data.append("data.columns.label=colour")
    assert train(runs[0], *data, "data.positives=neighbours", "data.split_seed=5") == 0
    words = *SMALL, *data, f"teacher={runs[0]}", "head=nce", "trainer.devices=2"
    status, output = finish(spawn("train", *words, f"run_dir={runs[1]}"))
    assert status == 0, output
    tests = [json.loads((run / "splits.json").read_text())["splits"]["test"] for run in runs]
    assert tests[0]["members"] == tests[1]["members"] and summary(runs[1])["linear_top1"] > 0.5


def test_a_projector_meets_the_vectors_of_a_teacher_of_any_kind(table):
    data = TableDataModule(table, "vector", batch_size=8)
    teacher, student = (VectorEncoder.standardizing(data.training_items()) for _ in range(2))
    fit(module := ContrastiveModule(student, teacher=teacher), data)
    batch, generator = data.train_set[torch.arange(8)], torch.Generator()
    (problem,) = module.learner(batch, module.learner.plan(batch, generator), generator).problems
    wanted = centred_cosines(teacher, data.training_items())[:8, :8]
    torch.testing.assert_close(problem.targets.z @ problem.targets.z.T, wanted, atol=1e-4, rtol=0)


def test_texts_with_nothing_else_train_on_the_starts_neighbours(table, bert):
    module = ContrastiveModule(static_encoder(bert))
    trainer = fit(module, data := texts_of(table))
    batch = data.train_set[torch.arange(len(data.train_set))]
    cosines = centred_cosines(static_encoder(bert), batch.items).fill_diagonal_(-1)
    torch.testing.assert_close(cosines[batch.ids, batch.partners.ids], cosines.amax(1))
    assert trainer.logged_metrics["train/loss"] > 0


def test_a_pretrained_model_stays_and_its_adapter_learns_on_vectors_made_once(
    table, bert, tmp_path
):
    encoder, start, passes = text_encoder(bert), text_encoder(bert).eval(), []
    encoder.backbone.register_forward_hook(lambda _, tokens, __: passes.append(len(tokens[0])))
    module, data, texts = ContrastiveModule(encoder), texts_of(table), ["a red cat", "blue mat"]
    torch.testing.assert_close(text_encoder(bert, freeze="adapter")(texts), start(texts))
    fit(module, data, steps=12).save_checkpoint(file := tmp_path / "a.ckpt")
    assert sum(passes) == len(data.data.train)
    torch.testing.assert_close(encoder.backbone.state_dict(), start.backbone.state_dict())
    vectors = encoder(texts)
    assert not torch.allclose(vectors, start(texts), atol=1e-3)
    torch.testing.assert_close(load_encoder(file)(texts), vectors)
    assert main(["export", f"checkpoint={file}", f"output={tmp_path / 'sentences'}"]) == 0
    torch.testing.assert_close(
        text_encoder(tmp_path / "sentences").eval()(texts), normalize(vectors)
    )


@pytest.mark.parametrize("is_same_model", [True, False])
def test_an_adapter_and_its_start_are_scored_from_one_pass(table, bert, is_same_model):
    encoder, start = (text_encoder(bert, freeze="adapter") for _ in range(2))
    fit(ContrastiveModule(encoder), module := texts_of(table), steps=12)
    if not is_same_model:
        next(start.backbone.parameters()).data.normal_()
    splits, passes = [module.data.train], []
    expected = [encode(one, splits) for one in (encoder, start)]
    for one in (encoder, start):
        one.backbone.register_forward_hook(lambda _, tokens, __: passes.append(len(tokens[0])))
    found = [x for _, x in probes._features(encoder, start, splits, {}, None)]
    torch.testing.assert_close(found, expected)
    assert not torch.allclose(*found, atol=1e-3)
    assert sum(passes) == len(splits[0]) * (1 if is_same_model else 2)


def test_a_run_on_views_goes_on_with_them(table, bert, tmp_path):
    """As one does that began before neighbours were the default."""
    whole, cut, resumed = (ContrastiveModule(text_encoder(bert), schedule=None) for _ in range(3))
    fit(whole, texts_of(table, positives="none"), 4)
    fit(cut, texts_of(table, positives="none")).save_checkpoint(file := tmp_path / "a.ckpt")
    fit(resumed, texts_of(table), 4, ckpt_path=file)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ({"positives": "none"}, {}),
        ({"positives": "patient"}, {}),
        ({}, {"pairing": AllViews(use_labels=True)}),
        ({}, {"views": [lambda tokens, _: tokens.flip(1)]}),
    ],
)
def test_texts_with_other_positives_keep_them(table, bert, options, parts):
    fit(module := ContrastiveModule(static_encoder(bert), **parts), texts_of(table, **options), 1)
    assert module.task.nearest is None


def test_a_row_and_its_neighbour_are_positives_beside_copies(table, bert, tmp_path):
    rows = read_csv(table)
    data = TableDataModule(write_csv(tmp_path / "twice.csv", rows + rows[:20]), "text")
    fit(module := ContrastiveModule(static_encoder(bert)), data, steps=1)
    batch = data.train_set[torch.arange(len(data.train_set))]
    assert all(map(str.__ne__, batch.items, batch.partners.items))
    views = module.learner.plan(batch, generator := torch.Generator())
    (problem,) = module.learner(batch, views, generator).problems
    assert problem.masks(problem.anchors, problem.targets)[0].diagonal(len(batch.ids)).all()


def test_the_search_of_many_items_compares_few_and_finds_most(monkeypatch):
    x = normalize(torch.randn(40, 16)[torch.arange(2000) % 40] + 0.3 * torch.randn(2000, 16))
    exact = (x @ x.T).fill_diagonal_(-1).topk(5).indices
    assert torch.equal(neighbours_of(x, 5), exact)
    compared, product = [], torch.mm
    monkeypatch.setattr(
        "contrastive.evaluation.nearest.product",
        lambda a, b, out: compared.append(out.numel()) or product(a, b, out=out),
    )
    found = neighbours_of(x, 5, leaf=128)
    assert (found[:, :, None] == exact[:, None]).any(1).float().mean() > 0.9
    assert 0 < sum(compared) <= 4 * 128 * len(x)
    assert (found != torch.arange(2000)[:, None]).all() and (found.sort().values.diff() > 0).all()
