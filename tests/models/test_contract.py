"""What every family promises, for each of its variants, with its own objective and with each task head."""

import copy
import inspect
from dataclasses import dataclass
from functools import cache
from typing import Any

import pytest
import torch
import transformers
from support import PAD, VARIANTS, VOCAB_SIZE, assert_same_weights, model_and_tokenizer, scrambled, tiny_model
from transformers import Trainer, TrainingArguments

from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.standalone import collator_for, examples_for

PRETRAINING, SEQUENCE, TOKEN, SPAN = (
    f"AutoModelFor{name}"
    for name in ("PreTraining", "SequenceClassification", "TokenClassification", "QuestionAnswering")
)
HEADS = [SEQUENCE, TOKEN, SPAN]
TEXTS = [
    ("cats chase mice", None),
    ("dogs", "the bees make honey. the zebras hunt voles."),
    ("the cooks stir soup. the judges hear cases.", "iron"),
    ("owls", None),
    ("poets write", "the cows chew grass."),
    ("the pilots fly planes.", "smiths forge"),
    ("bones", "soup"),
    ("the mice chase the cats and the dogs chase the cows.", None),
]


def each_variant_with(*auto_classes, in_turn=()):
    """Run a test on each variant under all of `auto_classes`, and under one of `in_turn`."""
    cases = []
    for number, variant in enumerate(VARIANTS):
        chosen = [*auto_classes, in_turn[number % len(in_turn)]] if in_turn else auto_classes
        differs_in_its_objective_only = variant.startswith("word2vec-")
        cases += [(variant, name) for name in chosen if name == PRETRAINING or not differs_in_its_objective_only]
    return pytest.mark.parametrize(("variant", "auto_class"), cases)


every_model = each_variant_with(PRETRAINING, *HEADS)


@dataclass
class Case:
    model: Any
    rows: list  # eight labelled inputs of unequal lengths, with every random choice made already


def task_rows(tokenizer, auto_class):
    rows = []
    for number, texts in enumerate(TEXTS):
        row = {name: torch.tensor(values) for name, values in tokenizer(*texts).items()}
        length = len(row["input_ids"])
        labels = {
            SEQUENCE: {"labels": torch.tensor(number % 2)},
            TOKEN: {"labels": (row["input_ids"] % 2).masked_fill(torch.arange(length) == 0, -100)},
            SPAN: {"start_positions": torch.tensor(length - 2), "end_positions": torch.tensor(length - 1)},
        }
        rows.append(row | labels[auto_class])
    return rows


def pretraining_rows(model, tokenizer, text):
    if hasattr(model.config, "subsample"):
        model.config.subsample = 0  # or little of so repetitive a text would be left
    examples, rows = examples_for(model, tokenizer, text, max_length=32), []
    collator = collator_for(model, tokenizer)
    for number in range(8):
        example = {k: v[: 32 - 3 * number] if hasattr(v, "__len__") else v for k, v in examples[number].items()}
        row = {name: values[0] for name, values in collator([example]).items()}
        if "negatives" in inspect.signature(model.forward).parameters:
            row["reach"] = torch.randint_like(row["input_ids"], 1, model.config.window + 1)
            row["negatives"] = torch.randint(len(tokenizer), (len(row["input_ids"]), model.config.negatives))
        rows.append(row)
    return rows


def collate(rows, side="right", extra=0):
    """Pads with tokens that are not [PAD], so that only the attention mask can hide them."""
    batch = {}
    for name in rows[0]:
        values = [row[name] for row in rows]
        if values[0].dim():
            longest, fill = max(map(len, values)) + extra, {"attention_mask": 0, "labels": -100}.get(name, PAD + 1)
            paddings = [value.new_full((longest - len(value), *value.shape[1:]), fill) for value in values]
            values = [torch.cat(pair if side == "right" else pair[::-1]) for pair in zip(values, paddings, strict=True)]
        batch[name] = torch.stack(values)
    if side == "left":
        for name in {"start_positions", "end_positions"} & set(batch):
            batch[name] = batch[name] + (batch["attention_mask"] == 0).sum(1)
    return batch


@pytest.fixture(scope="module")
def make_case(corpus_file):
    @cache
    def make(variant, auto_class):
        model, tokenizer = model_and_tokenizer(variant, corpus_file, auto_class)
        if auto_class == PRETRAINING:
            return Case(scrambled(model), pretraining_rows(model, tokenizer, corpus_file))
        return Case(scrambled(model), task_rows(tokenizer, auto_class))

    return lambda variant, auto_class: copy.deepcopy(make(variant, auto_class))


@pytest.fixture
def case(make_case, variant, auto_class):
    return make_case(variant, auto_class)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_its_objective_and_the_three_heads(family):
    assert {"AutoModel", PRETRAINING, *HEADS} <= set(FAMILIES[family].family())
    assert FAMILIES[family].config_class.model_type == f"hfp_{family}"


@every_model
def test_every_weight_gets_a_gradient(case, auto_class):
    case.model.train()(**collate(case.rows)).loss.backward()
    gradients = {name: weight.grad for name, weight in case.model.named_parameters()}
    norms = [name for name, module in case.model.named_modules() if isinstance(module, torch.nn.LayerNorm)]
    if auto_class == SPAN and norms:  # the last bias moves every position's score alike, which the softmax undoes
        assert gradients.pop(f"{norms[-1]}.bias").abs().max() < 1e-6
    assert [name for name, grad in gradients.items() if grad is None or not 1e-6 < grad.abs().max() < 1e4] == []


@every_model
def test_a_fresh_model_learns_a_batch(case, auto_class):
    torch.manual_seed(0)
    model, batch = getattr(transformers, auto_class).from_config(case.model.config), collate(case.rows[5:])
    optimizer, first = torch.optim.Adam(model.parameters(), lr=0.03), model(**batch).loss.item()
    for _ in range(60):
        loss = model(**batch).loss
        if loss < 0.7 * first:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.7 * first


@every_model
def test_a_checkpoint_reloads_exactly(case, auto_class, tmp_path):
    case.model.save_pretrained(tmp_path)
    loaded, report = getattr(transformers, auto_class).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert type(loaded) is type(case.model)
    assert_same_weights(loaded, case.model)
    assert loaded.num_parameters() == case.model.num_parameters()  # what was tied is tied again
    losses = (model(**collate(case.rows)).loss for model in (loaded, case.model))
    torch.testing.assert_close(*losses, rtol=1e-6, atol=0)  # some BLAS round by where the weights lie in memory


@each_variant_with(*HEADS)
def test_loading_into_a_head_initialises_only_the_head(make_case, variant, auto_class, tmp_path):
    source = make_case(variant, PRETRAINING).model
    source.save_pretrained(tmp_path)
    auto = getattr(transformers, auto_class)
    loaded, report = auto.from_pretrained(tmp_path, output_loading_info=True)
    assert_same_weights(loaded.base_model, source.base_model)
    assert set(report["missing_keys"]) == set(loaded.state_dict()) - set(source.state_dict())
    assert not report["unexpected_keys"]
    fresh = auto.from_config(loaded.config).state_dict()
    for name in report["missing_keys"]:  # started as a new model's are, not left as whatever memory held
        size, usual = loaded.state_dict()[name].abs().max(), fresh[name].abs().max()
        assert usual / 5 <= size <= usual * 5, name


@every_model
@pytest.mark.parametrize("side", ["left", "right"])
def test_company_and_padding_change_nothing(case, side):
    batch = collate(case.rows, side, extra=2)
    together = case.model(**batch)
    for number, row in enumerate(case.rows):
        alone = case.model(**collate([row]))
        torch.testing.assert_close(case.model(**collate([row], side, extra=3)).loss, alone.loss)
        for name in set(alone) - {"loss"}:
            found = together[name][number]
            if alone[name].shape != (1, *found.shape):
                found = found[batch["attention_mask"][number].bool()]
            torch.testing.assert_close(found, alone[name][0], atol=1e-5, rtol=1e-4)


@each_variant_with(PRETRAINING, in_turn=HEADS)
def test_accumulated_gradients_equal_those_of_one_large_batch(case, tmp_path):
    def step(size, accumulation):
        model = copy.deepcopy(case.model)
        arguments = TrainingArguments(
            tmp_path,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=accumulation,
            max_steps=1,
            optim="sgd",
            learning_rate=0.1,
            max_grad_norm=0,
            save_strategy="no",
            use_cpu=True,
            disable_tqdm=True,
        )
        return model, Trainer(model, arguments, collate, case.rows).train().training_loss

    (whole, whole_loss), (parts, parts_loss) = step(8, 1), step(2, 4)
    assert whole_loss == pytest.approx(case.model(**collate(case.rows)).loss.item(), rel=1e-5)
    assert parts_loss == pytest.approx(whole_loss, rel=1e-5)
    assert_same_weights(parts, whole, atol=1e-5, rtol=1e-4)
    assert any((new != old).any() for new, old in zip(whole.parameters(), case.model.parameters(), strict=True))


@each_variant_with(PRETRAINING, SEQUENCE)
def test_three_new_tokens_extend_every_table_and_keep_the_old_rows(case, auto_class, tmp_path):
    model, size = case.model, case.model.config.vocab_size
    before, parameters = copy.deepcopy(model.state_dict()), len(list(model.parameters()))
    model.resize_token_embeddings(size + 3)
    assert model.config.vocab_size == size + 3
    assert len(list(model.parameters())) == parameters
    for name, old in before.items():
        new = model.state_dict()[name]
        assert len(new) == len(old) + 3 * (len(old) in (size, size - 1)), name  # a tree has one node fewer
        assert name.endswith("leaf_links") or torch.equal(new[: len(old)], old), name

    batch = collate(case.rows)
    for name in {"input_ids", "labels"} if auto_class == PRETRAINING else {"input_ids"}:
        batch[name][..., 1] = size + 2
    loss = model(**batch).loss
    model.save_pretrained(tmp_path)
    assert loss.isfinite()
    reloaded = getattr(transformers, auto_class).from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded(**batch).loss, loss, rtol=1e-6, atol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_new_rows_that_are_drawn_afresh_are_as_large_as_the_first(family):
    table = tiny_model(family).resize_token_embeddings(2 * VOCAB_SIZE, mean_resizing=False).weight
    assert table[VOCAB_SIZE:].std().item() == pytest.approx(table[:VOCAB_SIZE].std().item(), rel=0.2)
