"""The span head with `span_features`: its features against plain loops, and what every head promises."""

import copy
import math
from functools import cache
from itertools import product

import onnxruntime
import pytest
import torch
from datasets import Dataset
from support import TOPICS, model_and_tokenizer, scrambled
from transformers import AutoModelForQuestionAnswering, Trainer, TrainingArguments

from hf_pretrain import finetune
from hf_pretrain.hub.write_onnx import write_onnx
from hf_pretrain.models import FAMILIES
from hf_pretrain.models.head_readers import Tokens
from hf_pretrain.models.layer_lexicon import Lexicon, Shape
from hf_pretrain.models.layer_overlap import WINDOWS, Text, coverage, match, sentence_bounds
from hf_pretrain.models.layer_span_scorer import SpanDistribution
from hf_pretrain.pretraining.standalone import train_tokenizer

QUESTIONS = ["Who makes honey?", "Who hunts voles? " * 25, "The cats", "", "Zebras?"]
PASSAGES = ["The cows chew grass. The bees make honey. The cooks stir soup.", "Owls hunt.", "", "graze", "The zebras."]

every_family = pytest.mark.parametrize("variant", [*FAMILIES, "elmo-characters", "bert-laptop"])


@pytest.fixture(scope="module")
def make(corpus_file):
    @cache
    def blank(variant):
        return model_and_tokenizer(
            variant, corpus_file, "AutoModelForQuestionAnswering", span_features=True, task_encoder=True
        )

    def filled(variant, fill=True):
        model, tokenizer = copy.deepcopy(blank(variant))
        if fill:
            scrambled(model).span_scorer.lexicon.fill(tokenizer, QUESTIONS, PASSAGES)
        return model, tokenizer

    return filled


def encode(tokenizer, **options):
    return dict(tokenizer(QUESTIONS, PASSAGES, padding=True, return_tensors="pt", **options))


def random_text(lengths):
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    ids = torch.randint(12, real.shape)
    shapes = torch.where(ids == 0, Shape.SENTENCE_END, Shape.WORD)
    directions = torch.nn.functional.normalize(torch.randn(12, 3), dim=-1)[ids]
    return Text(real, ids, ids, ids // 2, shapes, directions)


def test_coverage_equals_a_plain_loop():
    torch.manual_seed(0)
    passage, question = random_text([45, 9]), random_text([3, 5])
    found = coverage(match(passage, question)[0], *sentence_bounds(passage))
    for row in range(2):
        words, asked = (text.words[row, text.real[row]].tolist() for text in (passage, question))
        cosine = (passage.directions[row] @ question.directions[row].T).tolist()
        pairs = list(product(range(len(words)), range(len(asked))))
        word = {(i, j): words[i] == asked[j] for i, j in pairs}
        stem = {(i, j): word[i, j] or words[i] // 2 == asked[j] // 2 > 0 for i, j in pairs}
        bigram = {(i, j): stem[i, j] and stem.get((i - 1, j - 1), False) for i, j in pairs}
        similar = {(i, j): stem[i, j] or (max(cosine[i][j] - 0.3, 0) / 0.7) ** 2 for i, j in pairs}
        for i, j in pairs:
            sentence = [k for k in range(len(words)) if words[:k].count(0) == words[:i].count(0)]
            expected = [any(matches[k, j] for k in sentence) for matches in (word, stem, bigram)]
            expected.append(min(1, sum(similar[k, j] ** 2 for k in sentence)))
            for side, reach in product((-1, 1), WINDOWS):
                expected.append(any(stem[k, j] for k in sentence if 0 < side * (k - i) <= reach))
            expected += [stem[i, j], similar[i, j]]
            assert found[row, i, :, j].tolist() == pytest.approx(list(map(float, expected)), abs=1e-5)


def test_the_logits_are_the_marginals_of_the_spans():
    torch.manual_seed(0)
    types = torch.tensor([[0, 0, 1, 1, 1]])
    spans = torch.randn(1, 3, 3).masked_fill(torch.ones(3, 3).tril(-1).bool(), -1e4)
    distribution = SpanDistribution(spans, torch.randn(1, 1), Tokens(types, None, types, None))
    expected = torch.zeros(5, 2)
    for start, end in [(0, 0), *((i, j) for i in range(2, 5) for j in range(i, 5))]:
        probability = distribution.log_probability(torch.tensor([start]), torch.tensor([end])).exp().item()
        expected[start, 0] += probability
        expected[end, 1] += probability
    torch.testing.assert_close(distribution.marginals()[0].exp(), expected)
    torch.testing.assert_close(expected.sum(0), torch.ones(2))


def test_the_lexicon_finds_sentences_stems_and_question_words(tmp_path):
    sentences = ["mr j . smith paid 3 . 5 in 1990 .", "he plays !", "足 球 。", "she played"]
    (tmp_path / "text.txt").write_text(f"{' '.join(sentences)} who\n" * 5, encoding="utf-8")
    tokenizer = train_tokenizer(tmp_path / "text.txt", settings={"tokenizer.kind": "word_first"})
    lexicon, row = Lexicon(len(tokenizer) + 2), tokenizer.convert_tokens_to_ids
    passages = [" ".join(sentences), "he paid " * 50, "he plays"]
    lexicon.fill(tokenizer, ["who paid", "who played"], passages)

    ids = torch.tensor([row(" ".join(sentences).split())])
    start, stop = sentence_bounds(Text(ids > 0, ids, ids, ids, lexicon.shapes[ids].long(), ids))
    assert (stop - start)[0].tolist() == [len(text.split()) for text in sentences for _ in text.split()]
    assert lexicon.shapes[row(["1990", "足", "[SEP]"])].tolist() == [Shape.FOUR_DIGITS, Shape.HAN, Shape.UNKNOWN]
    assert lexicon.stems[row("plays")] == lexicon.stems[row("played")] != lexicon.stems[row("paid")]
    assert lexicon.passage_rarity[row(["who", "smith", "paid"])].tolist() == pytest.approx([1, 1, math.log(2, 4)])
    assert lexicon.interrogative.argmax() == row("who")

    before = copy.deepcopy(lexicon.state_dict())
    lexicon.fill(tokenizer, ["smith"], ["she"])
    torch.testing.assert_close(lexicon.state_dict(), before)


@every_family
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_changes_nothing(make, variant, side):
    model, tokenizer = make(variant)
    batch = encode(tokenizer, padding_side=side)
    real = batch["attention_mask"].bool()
    batch["input_ids"][~real] = tokenizer.convert_tokens_to_ids(".")  # so that only the mask can hide it
    together = model(**batch)
    for row in range(len(real)):
        alone = model(**{name: values[row, real[row]][None] for name, values in batch.items()})
        for name in alone:
            torch.testing.assert_close(together[name][row, real[row]], alone[name][0], atol=1e-3, rtol=1e-4)


@every_family
def test_every_weight_gets_a_gradient(make, variant):
    model, tokenizer = make(variant)
    batch = encode(tokenizer)
    start = batch["token_type_ids"].argmax(1) * torch.tensor([1, 1, 0, 1, 0])
    end = (start + (start > 0)).index_fill(0, torch.tensor(3), -100)
    model.train()(**batch, start_positions=start, end_positions=end).loss.backward()
    weights = dict(model.named_parameters())
    weights.pop("layer_mix.scale", None)  # the head undoes any scale
    assert [name for name, weight in weights.items() if not 0 < weight.grad.abs().max() < 1e4] == []


def test_the_scale_of_the_backbone_changes_nothing(make):
    model, tokenizer = make("word2vec")
    before = model(**encode(tokenizer))
    model.backbone.embeddings.weight.data.mul_(1e-3)
    torch.testing.assert_close(model(**encode(tokenizer)), before, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("variant", ["word2vec", "elmo-characters"])
def test_the_tables_are_resized_and_saved(make, variant, tmp_path):
    model, tokenizer = make(variant)
    batch, size = encode(tokenizer), len(tokenizer)
    before = model(**batch)
    model.resize_token_embeddings(size + 3)
    model.save_pretrained(tmp_path)
    loaded = AutoModelForQuestionAnswering.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(**batch), before)
    batch["input_ids"][:, 1] = size + 2
    assert loaded(**batch).start_logits.isfinite().all()


def test_a_stock_trainer_teaches_a_new_head_with_blank_tables(make, tmp_path):
    model, tokenizer = make("word2vec", fill=False)
    model.backbone.save_pretrained(tmp_path)
    loaded = AutoModelForQuestionAnswering.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.span_scorer.lexicon.state_dict(), Lexicon(len(tokenizer)).state_dict())
    rows = []
    for question, answer in (("chew grass", "cows"), ("make honey", "bees"), ("stir soup", "cooks"), ("iron", "[CLS]")):
        row = tokenizer(question, PASSAGES[0])
        position = row.tokens().index(answer)
        rows.append(dict(row, start_positions=position, end_positions=position))
    arguments = TrainingArguments(tmp_path, max_steps=30, learning_rate=0.01, save_strategy="no", use_cpu=True)
    trainer = Trainer(loaded, arguments, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    for logits in trainer.predict(rows).predictions:
        assert logits.argmax(1).tolist() == [row["start_positions"] for row in rows]


def test_half_precision_gives_finite_logits(make):
    model, tokenizer = make("word2vec")
    with torch.autocast("cpu", torch.bfloat16):
        assert model(**encode(tokenizer)).start_logits.isfinite().all()
    assert model.bfloat16()(**encode(tokenizer)).start_logits.isfinite().all()


def test_the_onnx_graph_matches_torch(make, tmp_path):
    model, tokenizer = make("word2vec")
    config = copy.deepcopy(model.config)
    config.task_encoder = False  # test_onnx.py covers the BiLSTM, which is slow to export
    model = scrambled(type(model)(config)).eval()
    model.span_scorer.lexicon.fill(tokenizer, QUESTIONS, PASSAGES)
    batches = [encode(tokenizer), encode(tokenizer, padding_side="left"), tokenizer(["cats"], return_tensors="pt")]
    outputs = [model(**batch) for batch in batches]
    write_onnx(model, tokenizer, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for batch, output in zip(batches, outputs, strict=True):
        found = session.run(None, {name: values.numpy() for name, values in batch.items()})
        torch.testing.assert_close(tuple(map(torch.from_numpy, found)), output.to_tuple(), atol=1e-3, rtol=1e-4)


def test_fine_tuning_fills_the_tables_and_finds_answers_in_later_windows(pretrained, tmp_path):
    sentences = [sentence for topic in TOPICS.values() for sentence in topic]
    rows = []
    for shift, asked in product(range(4), sentences):
        told = (sentences[shift:] + sentences[:shift])[:8]
        passage = " ".join(f"The {sentence}." for sentence in told)
        subject, predicate = asked.split(" ", 1)
        answers = {"text": [subject], "answer_start": [passage.index(asked)]} if asked in told else None
        rows.append({"question": predicate, "context": passage, "answers": answers or {"text": [], "answer_start": []}})
    data = Dataset.from_list(rows)
    settings = {"model.span_features": True, "data.max_length": 32, "data.stride": 6, "training.max_steps": 60}
    settings |= {"training.learning_rate": 0.01, "training.eval_strategy": "no"}
    results = finetune("qa", pretrained("word2vec"), tmp_path / "qa", train=data, valid=data, settings=settings)
    assert results["metrics"]["exact_match"] > 0.9
    assert AutoModelForQuestionAnswering.from_pretrained(tmp_path / "qa").span_scorer.lexicon.shapes.any()
