"""A tokenizer for someone else's list of words: it reaches each as spelt, and still reads ordinary sentences.

Text is cut into runs of letters and single marks, except where a listed word such as `U.S.`, `n't` or `足球` fits.
"""

import os
import re
import unicodedata
from itertools import groupby

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from hf_pretrain.runtime.chinese import HAN
from hf_pretrain.text.language import turkish_capitals
from hf_pretrain.text.tokenizer import with_template
from hf_pretrain.text.vocabulary import SPECIAL_TOKENS

# These scripts have no spaces, so a word may end at any character: kana, Thai and Lao, Burmese, Khmer.
_LETTER = rf"[^\W{HAN}" + "\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
_STRAY_CAPITALS = 10  # a lower-case list may still have a few markers such as <UNK>
_MOST_EXCEPTIONS = 1000  # listed words that a normaliser would change. Each is an added token, and those are slow.
_FLAT_BRANCHES = 16


def word_list_tokenizer(words: list[str]) -> PreTrainedTokenizerFast:
    """Build a tokenizer whose first ids are the special tokens that the list lacks, and then its words in order."""
    known = set(words)
    specials = [token for token in SPECIAL_TOKENS if token not in known]
    # No word begins with a space, so none is a piece. As WordLevel, `pipeline` would take Chinese for one long word.
    ids = {token: i for i, token in enumerate(specials + words)}
    options = {"continuing_subword_prefix": " ", "max_input_chars_per_word": max(map(len, ids))}
    backend = Tokenizer(models.WordPiece(ids, unk_token="[UNK]", **options))
    # Added tokens are found before anything else is done to the text, special tokens included.
    found_first = [word for word in words if "[" in word and any(token in word for token in SPECIAL_TOKENS)]
    steps, exceptions = _normalizers(words)
    backend.normalizer = normalizers.Sequence(steps)
    found_first += exceptions
    backend.add_tokens([AddedToken(word, single_word=True, normalized=False) for word in dict.fromkeys(found_first)])

    choices = [rf"{_LETTER}+", r"\S"]
    if "n't" in known:
        choices.insert(0, rf"{_LETTER}+?(?=n't\b)")  # the "do" of "don't"
    cut = _splitter(choices).pre_tokenize_str
    if broken := sorted(word for word in words if cut(word) != [(word, (0, len(word)))]):
        choices.insert(0, rf"{_any_of(broken)}(?:(?<!{_LETTER})|(?!{_LETTER}))")  # never ending between two letters
    backend.pre_tokenizer = _splitter(choices)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, whole_words=[[len(specials), len(specials + words)]])
    return with_template(tokenizer, closes_text=True)


def _normalizers(words: list[str]) -> tuple[list[normalizers.Normalizer], list[str]]:
    """Return the steps that bring text to the list's accents, apostrophes and case, and the words that they change."""
    accents = [
        (normalizers.NFC(), [word for word in words if not unicodedata.is_normalized("NFC", word)]),
        (normalizers.NFD(), [word for word in words if not unicodedata.is_normalized("NFD", word)]),
    ]
    apostrophes = [
        (normalizers.Replace(old, new), [word for word in words if old in word]) for old, new in ("’'", "'’")
    ]
    chosen = [min(choices, key=lambda choice: len(choice[1])) for choices in (accents, apostrophes)]
    chosen = [(step, changed) for step, changed in chosen if len(changed) <= _MOST_EXCEPTIONS]
    capitalised = [word for word in words if word != word.lower()]
    if len(capitalised) <= _STRAY_CAPITALS and not any(word.istitle() and len(word) > 1 for word in capitalised):
        listed = " ".join(words)
        if "i\u0307" not in listed:  # which lower-casing without regard to Turkish leaves behind
            chosen += [(step, []) for step in turkish_capitals(listed)]
        chosen.append((normalizers.Lowercase(), capitalised))
    return [step for step, _ in chosen], [word for _, changed in chosen for word in changed]


def _splitter(choices: list[str]) -> pre_tokenizers.Split:
    """Return a splitter that keeps what the first pattern that fits has matched, and drops the spaces between."""
    return pre_tokenizers.Split(Regex("|".join(choices)), "removed", invert=True)


def _any_of(words: list[str]) -> str:
    """Build a pattern for the longest of the sorted `words` that fits, as a search tree, so a million stay fast."""
    prefix = os.path.commonprefix(words)  # noqa: RUF071  (these are words, not paths)
    if len(words) == 1:
        return re.escape(prefix)
    endings = [word.removeprefix(prefix) for word in words]
    groups = [list(group) for _, group in groupby(endings, lambda ending: ending[:1])]
    return f"{re.escape(prefix)}(?:{_branches(groups)})"


def _branches(groups: list[list[str]]) -> str:
    """Build a choice of groups, each with its own first character. The first may be empty, and is tried last."""
    if len(groups) <= _FLAT_BRANCHES:
        return "|".join(map(_any_of, reversed(groups)))
    middle = len(groups) // 2
    low, high = groups[:middle], groups[middle:]
    initials = [group[0][0] for group in high]
    is_high = f"(?=[{re.escape(initials[0])}-{re.escape(initials[-1])}])"
    return f"{is_high}(?:{_branches(high)})|{_branches(low)}"
