"""Choosing a vocabulary from word counts. The same counts always give the same list."""

import string
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.chinese import is_han

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LONGEST_WORD = 200  # characters; WordPiece is quadratic in this, and gives [UNK] beyond it

_DEFAULT_SUBWORDS = 8192
_TO_FULL_WIDTH = ord("ａ") - ord("a")
_FALLBACK_PIECES = 2048  # what rare words are spelt with in a word-first vocabulary
_FALLBACK_SAMPLE = 50_000  # of those words
_STRAY_FRACTION = 5e-4
_SAMPLE_WORDS_PER_TOKEN = 250
_WORDS_PER_LINE = 1000  # distinct ones, in the text that the trainer is given


def frequent_words(counts: Counter[str], min_count: int) -> list[str]:
    """List the words seen at least `min_count` times, most frequent first."""
    kept = [word for word, count in counts.items() if count >= min_count and len(word) <= LONGEST_WORD]
    return sorted(kept, key=lambda word: (-counts[word], word))


def closed_vocabulary(counts: Counter[str], size: int | None, min_count: int) -> list[str]:
    words = [word for word in _required_words(counts, min_count) if word not in SPECIAL_TOKENS]
    _check_room(size, len(SPECIAL_TOKENS) + 1)
    if size is None:
        return words
    return words[: size - len(SPECIAL_TOKENS)]


def word_first_vocabulary(counts: Counter[str], size: int | None, min_count: int) -> list[str]:
    """Choose the frequent words whole, and enough pieces to spell the others."""
    symbols = _symbols(counts, size)
    words = _required_words(counts, min_count)
    pieces = _FALLBACK_PIECES
    if size is not None:
        room = size - len(SPECIAL_TOKENS) - len(symbols)
        words = [word for word in words if len(word) > 1]  # the others are symbols already
        pieces = min(pieces, max(room // 16, room - len(words)))
        words = words[: room - pieces]
    whole = set(words)
    rare = Counter({word: count for word, count in counts.items() if word not in whole})
    return [*words, *_merge(rare, symbols, len(symbols) + pieces, max(min_count, 2), _FALLBACK_SAMPLE)]


def subword_vocabulary(counts: Counter[str], size: int | None, min_count: int) -> list[str]:
    symbols = _symbols(counts, size)
    size = size or max(_DEFAULT_SUBWORDS, len(symbols) + _DEFAULT_SUBWORDS // 2)
    return _merge(counts, symbols, size - len(SPECIAL_TOKENS), min_count, _SAMPLE_WORDS_PER_TOKEN * max(size, 2000))


def _required_words(counts: Counter[str], min_count: int) -> list[str]:
    if words := frequent_words(counts, min_count):
        return words
    raise UserError(f"No word occurs {min_count} times in this text. Lower tokenizer.min_count, or add text.")


def _check_room(size: int | None, needed: int) -> None:
    if size is not None and size < needed:
        raise UserError(
            f"tokenizer.vocab_size={size} cannot hold this text's characters and the special tokens. "
            f"Set it to {needed} or more."
        )


def _symbols(counts: Counter[str], size: int | None) -> list[str]:
    """List each character, and `##` with each one that occurs inside a word."""
    alphabet = _alphabet(counts)
    inner = alphabet.intersection("".join(word[1:] for word in counts))
    symbols = alphabet | {f"##{character}" for character in inner}
    _check_room(size, len(SPECIAL_TOKENS) + len(symbols))
    keyboard = _keyboard_symbols(
        cased=any(map(str.isupper, alphabet)), full_width=sum(map(is_han, alphabet)) > len(alphabet) / 2
    )
    if size is None or size >= len(symbols) + 4 * len(keyboard):
        symbols |= keyboard
    return sorted(symbols)


def _alphabet(counts: Counter[str]) -> set[str]:
    by_count: dict[int, list[str]] = {}
    for word, count in counts.items():
        by_count.setdefault(count, []).append(word)
    characters: Counter[str] = Counter()
    for count, words in by_count.items():
        characters.update({character: n * count for character, n in Counter("".join(words)).items()})
    # An English encyclopaedia quotes thousands of characters once or twice, and they would crowd out its words.
    # They are left out only where they are most of the alphabet, so Chinese keeps its rare characters.
    rarest_first = sorted(characters, key=lambda character: (characters[character], character))
    allowed = _STRAY_FRACTION * characters.total()
    stray = sum(total <= allowed for total in accumulate(characters[character] for character in rarest_first))
    if stray > max(len(rarest_first) / 2, 100):
        log.info(f"Left {stray:,} stray characters, under {_STRAY_FRACTION:.2%} of the text, out of the vocabulary.")
        rarest_first = rarest_first[stray:]
    return set(rarest_first)


def _keyboard_symbols(cased: bool, full_width: bool) -> set[str]:
    """Return the keyboard's symbols, which later text will have even if this one does not."""
    letters = string.ascii_lowercase + string.digits
    if cased:
        letters += string.ascii_uppercase
    if full_width:  # which the tokenizer of other text folds into these
        letters += "".join(chr(ord(letter) + _TO_FULL_WIDTH) for letter in letters)
    return {*letters, *string.punctuation, *(f"##{letter}" for letter in letters)}


def _merge(counts: Counter[str], symbols: list[str], size: int, min_count: int, sample: int) -> list[str]:
    """Return `symbols` and their most frequent joins in a `sample` of that many words, `size` at most."""
    learner = Tokenizer(models.WordPiece())
    learner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    # The trainer reserves room for `size`, so it is told of no more than there can be.
    size = min(size, len(symbols) + sum(map(len, counts)))
    # It breaks ties by id and numbers the `##` symbols in hash order. As special tokens their ids are fixed.
    trainer = trainers.WordPieceTrainer(
        vocab_size=size, min_frequency=min_count, special_tokens=symbols, show_progress=False
    )
    learner.train_from_iterator(_sample(counts, set(symbols), sample), trainer)
    return sorted(learner.get_vocab())


def _sample(counts: Counter[str], alphabet: set[str], size: int) -> Iterator[str]:
    """Yield text with the words in proportion, about `size` of them at most: the trainer cannot be given counts."""
    words = sorted(word for word in counts if 1 < len(word) <= LONGEST_WORD and alphabet.issuperset(word))
    total = sum(counts[word] for word in words)
    size = min(size, total)
    seen = 0  # occurrences of the words so far, in the corpus
    sampled = 0  # and in the sample
    line = []
    for word in words:
        seen += counts[word]
        due = seen * size // total
        line.append(f"{word} " * (due - sampled))
        sampled = due
        if len(line) == _WORDS_PER_LINE:
            yield "".join(line)
            line = []
    yield "".join(line)
