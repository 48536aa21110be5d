"""Class names and unlabelled text as evidence under a sentence encoder."""

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score
from support import WIDTH, stock_checkpoint
from toy_tasks import ANIMALS, TRADES, classification, nli, rows
from transformers import AutoConfig

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.data.readers.classes import read_classes
from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.finetuning import class_evidence, defaults, landmark_fitting
from hf_pretrain.finetuning.class_evidence import ClassEvidence, name_as_text
from hf_pretrain.finetuning.convex import LINKS, dense_block, fit_linear
from hf_pretrain.finetuning.shares import SharesPrior, corpus_shift, skipped_share
from hf_pretrain.runtime.familiarity import FILE, Familiarity, directions

NAMES = {"billing": "", "refunds, returns": ""}
DESCRIBED = {"billing": "A charge, or a bill", "退款": "要求退钱"}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "billing\n\nrefunds, returns\nBilling\n", NAMES),
        ("a.csv", 'billing\n"refunds, returns"\n', NAMES),
        ("a.csv", '\ufeffLabel\r\nbilling\r\n"refunds, returns"\r\n', NAMES),
        ("a.csv", "description;label\nA charge, or a bill;billing\n要求退钱;退款\n", DESCRIBED),
        ("a.tsv", "billing\tA charge, or a bill\n退款\t要求退钱\n", DESCRIBED),
        ("a.txt", "billing\tA charge, or a bill\n退款\t要求退钱\n", DESCRIBED),
        ("a.txt", 'label,description\nbilling,"A charge, or a bill"\n退款,要求退钱\n', DESCRIBED),
        ("a.csv", 'class_name\nbilling\n"refunds, returns"\n', NAMES),
        ("a.csv", '类别\nbilling\n"refunds, returns"\n', NAMES),
        ("a.csv", 'id,name\n1,"refunds, returns"\n0,billing\n', NAMES),
        ("a.csv", '标签,描述\nbilling,"A charge, or a bill"\n退款,要求退钱\n', DESCRIBED),
        ("a.csv", 'topic,what it means\nbilling,"A charge, or a bill"\n退款,要求退钱\n', DESCRIBED),
        ("a.csv", 'queue,description\nbilling,"A charge, or a bill"\n退款,要求退钱\n', DESCRIBED),
        ("a.csv", 'label,count\nbilling,12\n"refunds, returns",3\n', NAMES),
        ("a.csv", "label,name\n0,bad\n1,good\n", {"0": "bad", "1": "good"}),
        ("a.jsonl", '{"label": 0, "description": "bad"}\n{"label": 1}\n', {"0": "bad", "1": ""}),
    ],
)
def test_classes_are_read_as_people_save_them(name, content, expected, tmp_path):
    (tmp_path / name).write_text(content, "utf-8")
    assert list(read_classes(tmp_path / name, None).items()) == list(expected.items())


def test_python_gives_the_names_themselves():
    assert read_classes(list(NAMES), None) == NAMES
    assert read_classes(DESCRIBED, None) == DESCRIBED
    with pytest.raises(UserError, match="fewer than two"):
        read_classes(["billing"], None)


def test_a_name_is_its_words_if_it_has_any():
    names = ["card_arrival", "BookFlight", "sci.med", "__label__spam", "好", "3", "LABEL_1", "B", "class2", "-1"]
    assert list(map(name_as_text, names)) == ["card arrival", "Book Flight", "sci med", "spam", "好", *[""] * 5]
    assert list(map(name_as_text, ["intent_3", "Windows 10", "खून"])) == ["", "Windows 10", "खून"]


def fitted(monkeypatch, points, classes, names, labels, unlabelled, numbered=0):
    """The accuracies on the last 1,000 points with the evidence and without it, and the path from landmarks."""
    points, names = points.astype(np.float32), names.astype(np.float32)
    words = [f"name {i}" for i in range(len(names))]
    vectors = dict(zip(words, names, strict=True)) | {str(i): point for i, point in enumerate(points)}
    monkeypatch.setattr(class_evidence, "cached_vectors", lambda _, texts: np.array([vectors[each] for each in texts]))
    corpus = [TextExample(str(1000 + i), None, None, "", None) for i in range(unlabelled)]
    labelled = [TextExample(str(i), None, None, "", None) for i in range(labels)]
    vectors |= {f"#{i}": np.full(points.shape[1], 0.01 * i, np.float32) for i in range(numbered)}
    listed = [f"#{i}" if i < numbered else word for i, word in enumerate(words)]
    lacking = [name for i, name in enumerate(listed) if i not in classes[:labels]]
    evidence = ClassEvidence("", listed, {}, corpus, labelled, lacking)
    block, scale = dense_block(points[: max(labels, 5)])
    targets, scored = np.eye(len(names), dtype=np.float32)[classes[:labels]], points[-1000:]
    fit, path = evidence.fit([block], points[:labels], targets)
    logits = [scored @ (fit.weights[0] / scale) + fit.bias + path(torch.from_numpy(scored)).numpy()]
    if labels:
        plain = fit_linear([block], targets, LINKS["single_label_classification"])
        logits.append(scored @ (plain.weights[0] / scale) + plain.bias)
    return [(each.argmax(1) == classes[-1000:]).mean() for each in logits], path


def accuracies(monkeypatch, name_of_class, labels, unlabelled):
    """On five clouds of points. A name lies only roughly toward its cloud."""
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(5, 30))
    classes = generator.integers(5, size=3000)
    points = centres[classes] + 1.5 * generator.normal(size=(3000, 30))
    names = centres[name_of_class] + generator.normal(size=(5, 30))
    return fitted(monkeypatch, 0.5 + points, classes, 0.5 + names, labels, unlabelled)[0]


def test_a_class_may_lie_in_several_places_and_no_landmark_is_a_text(monkeypatch):
    generator = np.random.default_rng(0)
    classes, sides = generator.integers(3, size=3000), generator.choice([-1, 1], (3000, 1))
    points = sides * generator.normal(size=(3, 30))[classes] + 0.7 * generator.normal(size=(3000, 30))
    (ours, linear), path = fitted(monkeypatch, points, classes, generator.normal(size=(3, 30)), 100, 1000)
    assert ours > 0.9 > 0.6 > linear
    directions = path.features(torch.from_numpy(points).float())[:, :30]
    assert (directions @ path.landmarks.T).max() < 0.99


def test_rows_for_half_of_the_classes_do_not_shut_out_the_others(monkeypatch):
    generator = np.random.default_rng(0)
    centres, classes = generator.normal(size=(8, 30)), generator.integers(8, size=3000)
    classes[:100] %= 4
    points = centres[classes] + 1.2 * generator.normal(size=(3000, 30))
    names = centres + generator.normal(size=(8, 30))
    (ours, from_rows_alone), _ = fitted(monkeypatch, points, classes, names, 100, 1000)
    assert ours > 0.85 > 0.55 > from_rows_alone


def clouds(shares, seed=0):
    """Points of classes with these shares, their classes, and names that lie only roughly toward them."""
    generator = np.random.default_rng(seed)
    centres = generator.normal(size=(len(shares), 30))
    classes = generator.choice(len(shares), 3000, p=np.divide(shares, sum(shares)))
    points = centres[classes] + 1.2 * generator.normal(size=(3000, 30))
    return points, classes, centres + 0.7 * generator.normal(size=centres.shape)


def with_first(points, classes, chosen):
    """The same points, but that the first of them, which get labels, are the `chosen` ones among the first 1,000."""
    order = np.concatenate([chosen, np.arange(len(chosen), len(points))])
    return points[order], classes[order]


@pytest.mark.parametrize("seed", range(3))
def test_a_corpus_of_uneven_classes_is_not_cut_into_equal_parts(seed, monkeypatch):
    points, classes, names = clouds([20, 5, 2, 1, 1, 1], seed)
    [alone], [with_corpus] = (fitted(monkeypatch, points, classes, names, 0, size)[0] for size in (0, 1000))
    assert with_corpus > max(alone - 0.01, 0.85)


@pytest.mark.parametrize("unlabelled", [0, 1000])
def test_one_class_with_a_name_and_no_row_is_predicted(unlabelled, monkeypatch):
    points, classes, names = clouds([1] * 5)
    points, classes = with_first(points, classes, np.flatnonzero(classes[:1000])[:150])
    (ours, from_rows_alone), _ = fitted(monkeypatch, points, classes, names, 150, unlabelled)
    assert ours > 0.9 > 0.82 > from_rows_alone


def test_the_only_name_that_says_something_counts(monkeypatch):
    points, classes, names = clouds([1] * 3)
    points, classes = with_first(points, classes, np.flatnonzero(classes[:1000] < 2)[:6])
    assert fitted(monkeypatch, points, classes, names, 6, 0, numbered=2)[0][0] > 0.85


@pytest.mark.parametrize("unlabelled", [0, 1000])
def test_labels_for_one_class_alone_leave_both_classes(unlabelled, monkeypatch):
    points, classes, names = clouds([1, 1])
    points, classes = with_first(points, classes, np.flatnonzero(classes)[:10])
    assert fitted(monkeypatch, points, classes, names, 10, unlabelled)[0][0] > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_were_picked_evenly_are_told_from_a_sample_of_the_corpus(seed):
    points, classes, names = clouds([14, 3, 2, 1], seed)
    names, one_hot = directions(names - names.mean(0)), np.eye(4)

    def shift(chosen):
        return corpus_shift(points[chosen], one_hot[classes[chosen]], points[1000:], names, one_hot)

    evenly = np.concatenate([np.flatnonzero(classes == i)[:15] for i in range(4)])
    assert 0.25 + shift(evenly) == pytest.approx([0.7, 0.15, 0.1, 0.05], abs=0.1)
    assert shift(np.arange(60)) == pytest.approx(0, abs=0.05)


def blurred(shares, seed, of_points, of_names=0):
    """The same clouds, with so much further noise that the classes overlap."""
    (points, classes, names), noise = clouds(shares, seed), np.random.default_rng(9).normal
    return points + noise(0, of_points, points.shape), classes, names + noise(0, of_names, names.shape)


def evenly_labelled(seed):
    points, classes, names = blurred([20, 3, 1, 1], seed, 2)
    chosen = np.concatenate([np.flatnonzero(classes == i)[:15] for i in range(4)])
    return *with_first(points, classes, chosen), names, 60


@pytest.mark.parametrize(
    ("step", "without_it", "make", "gain"),
    [
        ("corpus_shift", lambda *_: 0.0, evenly_labelled, 0.04),
        ("moved_toward_texts", lambda names, *_: names, lambda seed: (*blurred([1] * 8, seed, 1, 1.5), 0), 0.005),
        (
            "center_among_classes",
            lambda texts, _: texts.mean(0),
            lambda seed: (*clouds([30] + [1] * 7, seed), 0),
            0.015,
        ),
    ],
)
def test_each_use_of_the_corpus_pays_where_it_is_meant_to(step, without_it, make, gain, monkeypatch):
    def accuracy():
        return np.mean([fitted(monkeypatch, *make(seed), 1000)[0][0] for seed in range(3)])

    ours = accuracy()
    monkeypatch.setattr(landmark_fitting, step, without_it)
    assert ours > accuracy() + gain


def test_a_skipped_class_is_lifted_until_it_is_wrongly_given_as_often_as_another(monkeypatch):
    generator = np.random.default_rng(0)
    targets = np.eye(3)[generator.integers(2, size=2000)]
    logits = generator.normal(size=(2000, 3)) + targets - [0, 0, 9]
    errors = np.mean(logits[:, :2].argmax(1) != targets.argmax(1))
    prior = SharesPrior(np.full(3, 1 / 3), np.array([False, False, True]), 0.25)
    logits[:, 2] += landmark_fitting._lift_for_skipped(logits, targets, prior)
    assert np.mean(logits.argmax(1) == 2) == pytest.approx(0.25 * errors, abs=0.002)

    points, classes, names = clouds([1] * 5)
    points, classes = with_first(points, classes, np.flatnonzero(classes[:1000])[:150])
    monkeypatch.setattr(landmark_fitting, "_lift_for_skipped", lambda *_: -100.0)
    assert fitted(monkeypatch, points, classes, names, 150, 0)[0][0] < 0.82  # so the fit does apply it


def test_a_corpus_of_another_domain_changes_nothing(monkeypatch, caplog):
    points, classes, names = clouds([1] * 5)
    points[1000:2000] = clouds([1] * 5, seed=1)[0][:1000]
    without, with_corpus = (fitted(monkeypatch, points, classes, names, 20, size)[0][0] for size in (0, 1000))
    assert with_corpus == without
    assert "--corpus is not used" in caplog.text


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([30, 28, 35, 31, 0], 1 / 5),
        ([9, 12, 10, 0, 0, 0], 1 / 2),
        ([36, 5, 3, 2, 1, 1, *[0] * 11], 0),  # a random sample of very uneven classes
        ([2, 1, 1, 1, 0, 0, 3, 0, 1, 0], 0),  # and one too small to have met them all
    ],
)
def test_classes_with_no_row_count_as_skipped_only_if_chance_would_have_met_them(counts, expected):
    assert skipped_share(np.array(counts, np.float32), None) == pytest.approx(expected)


def test_a_corpus_tells_how_large_the_skipped_classes_are():
    counts, of_rows = np.array([50, 50, 0], np.float32), np.repeat([0, 1, 2], [45, 45, 10])
    # The names give a tenth of the other classes' texts to the third, as they do of the rows.
    assert skipped_share(counts, (of_rows, np.repeat([0, 1, 2], [360, 360, 280]))) == pytest.approx(0.2)
    assert skipped_share(counts, (of_rows, of_rows.repeat(10))) == 0
    assert 0.9 < skipped_share(counts, (of_rows, np.full(100, 2))) < 1  # or the labelled classes' logits would be -inf


def test_names_alone_classify_and_a_corpus_sharpens_them(monkeypatch):
    [alone], [with_corpus] = (accuracies(monkeypatch, range(5), 0, unlabelled) for unlabelled in (0, 1000))
    assert alone > 0.5
    assert with_corpus > alone + 0.1


def test_the_labels_overrule_names_that_mislead(monkeypatch):
    ours, without = accuracies(monkeypatch, [1, 2, 3, 4, 0], 60, 1000)
    assert ours > without - 0.015


@pytest.mark.parametrize("unlabelled", [0, 1000])
def test_names_that_are_codes_do_as_well_as_numbers_and_words_do_better(unlabelled, monkeypatch):
    points, classes, words = clouds([1] * 30)
    points, classes = with_first(points, classes, [np.flatnonzero(classes == i)[0] for i in range(30)])
    codes = np.random.default_rng(1).normal(size=words.shape)
    of_numbers, of_codes, of_words = (
        fitted(monkeypatch, points, classes, names, 40, unlabelled, numbered)[0][0]
        for names, numbered in [(codes, 30), (codes, 0), (words, 0)]
    )
    assert of_words > of_numbers + 0.03
    assert of_codes == pytest.approx(of_numbers, abs=0.002)


def test_a_large_class_whose_name_says_nothing_does_not_cost_the_others_theirs():
    points, classes, names = clouds([1] * 60)
    targets = np.eye(16)[classes[:120].clip(max=15)]  # the last is `other`, and has three quarters of the rows
    assert class_evidence.names_fit_rows(names[:16], points[:120], targets)


@pytest.mark.parametrize("seed", range(5))
def test_names_are_judged_by_their_area_under_the_curve(seed, monkeypatch):
    points, classes, names = blurred([5, 2, 1, 1], seed, 3, 3)
    rows, targets = points[:80], np.eye(4)[classes[:80]]
    auc = roc_auc_score(targets, directions(rows - rows.mean(0)) @ names.T, average="macro")
    for margin in (-1e-6, 1e-6):
        monkeypatch.setattr(class_evidence, "_AUC_AMONG_MANY", auc + margin + class_evidence._ALLOWANCE_FOR_FEW / 2)
        assert class_evidence.names_fit_rows(names, rows, targets) == (margin < 0)


@pytest.fixture(scope="module")
def encoder(pretrained, tmp_path_factory):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    folder = tmp_path_factory.mktemp("encoder")
    stock = stock_checkpoint("bert", pretrained, folder / "stock")
    modules = [Transformer(str(stock)), Pooling(32, "mean")]
    SentenceTransformer(modules=modules, device="cpu").save(str(folder / "encoder"), create_model_card=False)
    return folder / "encoder"


CLASSES = {"1": " ".join(TRADES), "0": " ".join(ANIMALS)}  # an untrained encoder knows only which words a text has
AS_NUMBERS = {"data.label_map": {"animal": "0", "trade": "1"}}


def test_descriptions_and_text_give_a_classifier_with_no_labels(encoder, tmp_path):
    corpus = tmp_path / "texts.txt"
    corpus.write_text("\n".join(rows(classification, 200, seed=0)["text"]))
    options = {"classes": CLASSES, "corpus": corpus}
    results = hf_pretrain.finetune("classification", encoder, tmp_path / "run", **options)
    assert results["metrics"] == {}
    assert results["data"]["train_rows"] == 0
    assert "only the names of its classes" in (tmp_path / "run/README.md").read_text()
    assert list(AutoConfig.from_pretrained(tmp_path / "run").id2label.values()) == ["1", "0"]
    scored = rows(classification, 300, seed=1)
    assert hf_pretrain.evaluate(tmp_path / "run", scored, settings=AS_NUMBERS)["metrics"]["accuracy"] > 0.6
    answers = hf_pretrain.load(tmp_path / "run")(list(scored["text"]), abstain=0.1)
    assert 0 < np.mean([answer["label"] is None for answer in answers]) < 0.25

    # Under other labels, the landmarks of these go.
    brief = {"training.max_steps": 1, "data.folds": 0}
    hf_pretrain.finetune("classification", tmp_path / "run", tmp_path / "other", train=scored, settings=brief)
    assert AutoConfig.from_pretrained(tmp_path / "run").landmarks > 10
    assert AutoConfig.from_pretrained(tmp_path / "other").landmarks == 0

    for changed in ({"classes": CLASSES | {"0": "owls"}}, {"corpus": iter(["owls", "cats"])}):
        with pytest.raises(UserError, match="--overwrite"):
            hf_pretrain.finetune("classification", encoder, tmp_path / "run", **options | changed)

    settings = AS_NUMBERS | {"model.hidden_size": WIDTH}
    taught = hf_pretrain.distill(
        "classification", encoder, "word2vec", tmp_path / "student", **options, valid=scored, settings=settings
    )
    assert taught["metrics"]["accuracy"] > 0.6
    settings = {"model.hidden_size": WIDTH}
    hf_pretrain.distill("classification", encoder, "word2vec", tmp_path / "unscored", **options, settings=settings)
    of_teacher, of_student = (
        np.mean([answer["score"] for answer in hf_pretrain.load(tmp_path / name)(list(scored["text"]))])
        for name in ("run", "unscored")
    )
    assert of_teacher - 0.08 < of_student < of_teacher + 0.01  # it learned from sharpened answers


def test_a_class_needs_no_row_and_the_names_are_never_scored(encoder, tmp_path):
    animals = rows(classification, 60, seed=0).filter(lambda row: row["label"] == "animal")
    settings = AS_NUMBERS | {"data.folds": 2}
    results = hf_pretrain.finetune(
        "classification", encoder, tmp_path, train=animals, classes=CLASSES, settings=settings
    )
    assert results["rows"] == results["data"]["train_rows"] == len(animals)
    assert hf_pretrain.load(tmp_path)(CLASSES["1"])["label"] == "1"


@pytest.mark.parametrize(("labels", "placed"), [(500, 50 + 2 * 90), (900, 90 + 162), (2100, 210)])
def test_folds_make_few_held_out_rows_enough_for_a_threshold(labels, placed, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.finetuning.cross_validation._CHEAP", 1e12)
    fitted_to, fit = [], ClassEvidence.fit
    monkeypatch.setattr(ClassEvidence, "fit", lambda *given: fitted_to.append(len(given[-1])) or fit(*given))
    train = rows(classification, labels, seed=0)
    data = {"train": train, "classes": ["animal", "trade", "weather"]}  # one has no row, so the encoder stays frozen
    results = hf_pretrain.finetune("classification", encoder, tmp_path, **data)
    assert results["rows"] == pytest.approx(labels / 10, rel=0.05)  # they alone are scored
    in_scope, (final, *of_folds) = Familiarity.load(tmp_path / FILE).in_scope, fitted_to
    assert len(in_scope) == pytest.approx(placed, rel=0.1)
    assert len(in_scope) == results["rows"] + sum(final - own for own in of_folds)  # no head learned a row it placed
    learned = set(train["text"])
    unseen = [text for text in rows(classification, 2000, seed=1)["text"] if text not in learned]
    answers = hf_pretrain.load(tmp_path)(unseen, abstain=0.2)
    assert np.mean([answer["label"] is None for answer in answers]) == pytest.approx(0.2, abs=0.07)


def test_no_fold_is_added_for_a_user_who_wants_none(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.finetuning.cross_validation._CHEAP", 1e12)
    data = {"train": rows(classification, 500, seed=0), "classes": ["animal", "trade", "weather"]}
    results = hf_pretrain.finetune("classification", encoder, tmp_path, **data, settings={"data.folds": 0})
    assert len(Familiarity.load(tmp_path / FILE).in_scope) == results["rows"]


def test_a_class_with_no_row_keeps_its_name_where_the_others_lose_theirs(encoder, tmp_path, monkeypatch):
    used = []

    def fitter(names, is_named, texts):
        used.append(is_named.tolist())
        return landmark_fitting.LandmarkFitter(names, is_named, texts)

    monkeypatch.setattr(class_evidence, "LandmarkFitter", fitter)
    monkeypatch.setattr(class_evidence, "names_fit_rows", lambda *_: False)
    data = {"train": rows(classification, 20, seed=0), "classes": ["animal", "weather", "trade"]}
    hf_pretrain.finetune("classification", encoder, tmp_path, **data, settings={"data.folds": 2})
    assert used == [[False, True, False]]  # and the folds share that fitter


def test_a_student_learns_a_class_that_has_no_row_from_its_teacher_alone(encoder, pretrained, tmp_path):
    given, scored = rows(classification, 40, seed=0), rows(classification, 40, seed=1)
    results = hf_pretrain.distill(
        "classification",
        encoder,
        pretrained("word2vec"),
        tmp_path,
        train=given.filter(lambda row: row["label"] == "animal"),
        corpus=iter(rows(classification, 100, seed=2)["text"]),
        classes=CLASSES,
        valid=scored,
        settings=AS_NUMBERS | {"training.max_steps": 1},
    )
    assert results["teacher_weight"] == 1
    assert list(AutoConfig.from_pretrained(tmp_path).id2label.values()) == list(CLASSES)


def test_names_count_however_many_the_classes_are_and_set_no_threshold(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "MOST_FITTED_LABELS", 5)
    names = [f"{animal} {trade}" for animal in ANIMALS[:5] for trade in TRADES[:5]]
    hf_pretrain.finetune("classification", encoder, tmp_path, classes=names)
    assert AutoConfig.from_pretrained(tmp_path).landmarks > len(names)
    with pytest.raises(UserError, match="cannot abstain"):  # how near names lie to each other says nothing of texts
        hf_pretrain.load(tmp_path)("the cats", abstain=0.05)


def test_an_export_in_int8_does_not_round_the_weights_of_the_landmarks(encoder, tmp_path):
    hf_pretrain.finetune("classification", encoder, tmp_path / "run", classes=CLASSES)
    graph = onnx.load(hf_pretrain.export_model(tmp_path / "run", "onnx", tmp_path / "graph.onnx", int8=True)).graph
    weights = load_file(tmp_path / "run/model.safetensors")["landmark_path.weights"]
    assert any(np.array_equal(onnx.numpy_helper.to_array(tensor), weights) for tensor in graph.initializer)


def test_a_numbered_class_may_lose_its_rows_to_a_sample(encoder, tmp_path):
    train = rows(classification, 40, seed=0).map(lambda _, i: {"label": str(i % 10)}, with_indices=True)
    results = hf_pretrain.finetune(
        "classification", encoder, tmp_path, train=train, settings={"data.max_train_rows": 4}
    )
    assert results["data"]["train_rows"] == 4


def test_compare_fits_an_encoder_as_finetune_does(encoder, tmp_path):
    data = {"train": rows(classification, 20, seed=0), "valid": rows(classification, 40, seed=1)}
    hf_pretrain.compare("classification", output=tmp_path, models=[encoder], **data)
    [folder] = tmp_path.glob("candidates/*/finetuned")
    assert AutoConfig.from_pretrained(folder).landmarks > 0


def test_names_that_cannot_be_used_are_refused(encoder, pretrained, tmp_path):
    for recipe, model, options, message in [
        ("classification", encoder, {"classes": ["1", "2"]}, "Describe it"),
        ("classification", "word2vec", {"classes": CLASSES}, "distill"),
        ("classification", pretrained("gpt"), {"classes": CLASSES}, "sentence encoder"),
        ("nli", encoder, {"classes": CLASSES, "train": rows(nli, 20, seed=0)}, "single text"),
        ("regression", encoder, {"classes": CLASSES}, "not for regression"),
        ("classification", encoder, {"classes": CLASSES, "settings": {"training.fit_head": False}}, "fit_head"),
    ]:
        with pytest.raises(UserError, match=message):
            hf_pretrain.finetune(recipe, model, tmp_path / "run", **options)
