"""What BERT is shown: its masks and its sentence pairs."""

import numpy as np
import pytest
import torch
from support import CLS, MASK, SEP, model_and_tokenizer, tiny_model

from hf_pretrain.messages import UserError
from hf_pretrain.pretraining.standalone import collator_for, examples_for, train_tokenizer


@pytest.mark.parametrize("chinese", ["characters", "words"])
def test_a_chinese_word_is_masked_whole_at_the_papers_rates(chinese):
    line = "我 喜欢 足球 和 篮球 比赛"
    settings = {"tokenizer.chinese": chinese, "tokenizer.min_count": 9}  # too rare to be one token
    tokenizer = train_tokenizer(iter([line]), settings=settings)
    model = tiny_model("bert-laptop", vocab_size=len(tokenizer), mask_whole_words=True)
    (example,) = examples_for(model, tokenizer, iter([line]))
    original = torch.tensor(example["input_ids"]).expand(2000, -1)
    assert [token[-1] for token in tokenizer.convert_ids_to_tokens(original[0, 4:6])] == ["足", "球"]

    batch = collator_for(model, tokenizer)([example] * 2000)
    shown, chosen, special = batch["input_ids"], batch["labels"] != -100, original <= MASK
    assert torch.equal(chosen[:, 4], chosen[:, 5])
    assert (chosen[:, 5] & chosen[:, 6]).float().mean().item() == pytest.approx(0.15**2, abs=0.015)  # two words
    assert chosen[~special].float().mean().item() == pytest.approx(0.15, abs=0.015)
    assert not chosen[special].any()
    assert torch.equal(batch["labels"][chosen], original[chosen])
    assert torch.equal(shown[~chosen], original[~chosen])
    masked, kept = shown[chosen] == MASK, shown[chosen] == original[chosen]
    shares = [fate.float().mean().item() for fate in (masked, kept, ~masked & ~kept)]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.025)
    assert shown[chosen].min() == MASK  # a random token is never a special one


@pytest.mark.parametrize(("whole_words", "together"), [(True, 0.3), (False, 0.09)])
def test_the_pieces_of_a_tokenised_word_are_masked_together_only_if_asked(corpus_file, whole_words, together):
    model, tokenizer = model_and_tokenizer("bert", corpus_file, mask_whole_words=whole_words, mask_rate=0.3)
    example = tokenizer("catsx chase")
    assert example.tokens()[1:3] == ["cats", "##x"]
    chosen = collator_for(model, tokenizer)([example] * 2000)["labels"] != -100
    assert chosen[:, 1:3].all(1).float().mean().item() == pytest.approx(together, abs=0.035)


def test_one_word_lines_one_at_a_time_keep_losses_and_gradients_finite(corpus_file):
    model, tokenizer = model_and_tokenizer("bert", corpus_file, num_hidden_layers=1)
    collator, optimizer, losses = collator_for(model, tokenizer), torch.optim.SGD(model.parameters(), 0.01), []
    for _ in range(100):
        optimizer.zero_grad()
        losses.append(model.train()(**collator([tokenizer("cats")])).loss)
        losses[-1].backward()
        optimizer.step()
    assert torch.stack(losses).isfinite().all()
    assert 70 < losses.count(0) < 100
    assert all(weight.isfinite().all() for weight in model.parameters())


def numbered_text(sentences, document_length):
    """Sentence n is `Sn`, some filling, and a full stop."""
    lines = [f"S{n} {'word ' * (1 + n * n % 5)}." for n in range(sentences)]
    return [line + "\n" * ((n + 1) % document_length == 0) + "\n" for n, line in enumerate(lines)]


def pairs_of(lines, variant="bert", max_length=32):
    tokenizer = train_tokenizer(iter(lines), settings={"tokenizer.kind": "closed", "tokenizer.min_count": 1})
    return examples_for(
        tiny_model(variant, vocab_size=len(tokenizer)), tokenizer, iter(lines), max_length=max_length
    ), tokenizer


@pytest.mark.parametrize("document_length", [2, 10, 1000], ids=["short documents", "documents", "one document"])
def test_next_sentence_labels_are_true_and_balanced(document_length):
    examples, tokenizer = pairs_of(numbered_text(200, document_length))
    labels, lengths, seen = [], [], set()
    for example in [example for _ in range(20) for example in examples]:
        ids, types = example["input_ids"], example["token_type_ids"]
        middle, end = np.flatnonzero(ids == SEP)
        assert (ids[0], end + 1) == (CLS, len(ids))
        assert len(ids) <= 32
        assert types.tolist() == [0] * (middle + 1) + [1] * (end - middle)
        a, b = (
            [int(token[1:]) for token in tokenizer.convert_ids_to_tokens(part.tolist()) if token[0] == "s"]
            for part in (ids[:middle], ids[middle:])
        )
        for part in (a, b):
            assert part == list(range(part[0], part[-1] + 1))
            assert part[0] // document_length == part[-1] // document_length
        follows = b[0] == a[-1] + 1 and b[0] % document_length != 0
        assert example["is_random_next"] == (not follows)
        labels.append(example["is_random_next"])
        lengths.append(end - middle)
        seen.update(a + b)
    assert np.mean(labels) == pytest.approx(0.5, abs=0.06)
    assert abs(np.corrcoef(labels, lengths)[0, 1]) < 0.15  # B's length must not give the label away
    assert len(seen) > 190


def test_a_blank_line_after_every_sentence_is_explained():
    with pytest.raises(UserError, match=r"blank lines between documents only.*next_sentence=false"):
        pairs_of(numbered_text(200, 1))


def test_sentences_longer_than_an_example_are_cut_where_they_meet():
    lines = [f"Begin{n} {'word ' * 40}end{n}" for n in range(20)]
    examples, tokenizer = pairs_of(lines, max_length=16)
    for example in examples:
        tokens = tokenizer.convert_ids_to_tokens(example["input_ids"].tolist())
        last, first = tokens[tokens.index("[SEP]") - 1], tokens[tokens.index("[SEP]") + 1]
        assert len(tokens) == 16
        assert example["is_random_next"] == (int(first.removeprefix("begin")) != int(last.removeprefix("end")) + 1)


def test_without_next_sentence_a_pass_shows_every_token_once():
    lines = numbered_text(50, 7)
    examples, tokenizer = pairs_of(lines, "bert-laptop")
    shown = [token for example in examples for token in example["input_ids"].tolist() if token > MASK]
    assert shown == tokenizer.encode("".join(lines), add_special_tokens=False)
    assert max(len(example["input_ids"]) for example in examples) == 32
