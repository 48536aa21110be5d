"""Training and adapting the WordPiece tokenizer that all six models use."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime import chinese
from hf_pretrain.text import vocabulary
from hf_pretrain.text.cache import cached, digest
from hf_pretrain.text.chunks import Chunker, blocks, split_words
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.language import turkish_capitals

_PENDING_CHUNKS = 1 << 21  # counted before they are folded into words
_MOST_WORDS = 8_000_000  # about a gigabyte of counts
_CHUNKS_PER_CALL = 1000  # of the tokenizer, when counting
_SOME_CHINESE = 0.002  # a fraction of the words, several times that of an English encyclopaedia
_CENSUS_CHARACTERS = 1_000_000  # of Chinese, which decide whether a corpus is segmented
# What parts words unseen, such as a form feed or a zero-width space. BERT's normaliser would delete it and join them.
_INVISIBLE_SPACES = "[\v\f\x1c-\x1f\x85\u200b]"
# Other control and format characters, and an emoji's style. The two joiners are letters in Persian and Indic words.
_INVISIBLE = (
    "(?![\t\n\r\u200c\u200d])[\\p{Cc}\\p{Cf}\\p{Co}\ufe0e\ufe0f\ufffd]"
    "|(?:(?<![\\p{L}\\p{M}])|(?<=[\\p{Latin}\\p{Han}\ufe0f]))[\u200c\u200d]"
)
_SYMBOL = "[\\p{S}\U0001f000-\U0001faff]"  # a word of its own, or an unknown emoji would take its neighbour with it
_ROLES = dict(zip(("pad", "unk", "cls", "sep", "mask"), vocabulary.SPECIAL_TOKENS, strict=True))
_CHOOSERS = {
    "subword": vocabulary.subword_vocabulary,
    "word_first": vocabulary.word_first_vocabulary,
    "closed": vocabulary.closed_vocabulary,
}
# What tokenizer_config.json records beyond transformers' own fields.
_OUR_FIELDS = ("whole_words", "segmenter")


@dataclass(frozen=True)
class TokenizerSettings:
    """The `tokenizer` section of a recipe."""

    kind: Literal["subword", "word_first", "closed"] = "subword"
    vocab_size: int | None = None
    min_count: int | None = None  # None for 2 with subwords, 5 otherwise
    lowercase: bool = True
    split_punctuation: bool = True  # false for text that is tokenised already
    chinese: Literal["auto", "characters", "words"] = "auto"
    segmenter: Literal["jieba"] | None = None
    phrase_threshold: float | None = None  # pairs of words that score above it become tokens; the paper's is 100
    add_words: int = 0  # how many frequent new words a continued checkpoint may gain

    def __post_init__(self) -> None:
        for name, least in (("vocab_size", 1), ("min_count", 1), ("add_words", 0), ("phrase_threshold", 0)):
            if (value := getattr(self, name)) is not None and value < least:
                raise UserError(f"tokenizer.{name} must be at least {least}, not {value}.")


def learn_tokenizer(corpus: Corpus, settings: TokenizerSettings) -> PreTrainedTokenizerFast:
    """Return the tokenizer of this text, trained now or found in the cache."""
    folder = cached(
        "tokenizer",
        (corpus.fingerprint, asdict(replace(settings, phrase_threshold=None))),
        lambda scratch: _learn(corpus, settings, scratch),
    )
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return _wrap(backend, **json.loads((folder / "fields.json").read_text()))


def _learn(corpus: Corpus, settings: TokenizerSettings, folder: Path) -> None:
    log.info(f"Training a tokenizer on {corpus.name}.")
    backend = Tokenizer(models.WordPiece())
    if settings.split_punctuation:
        symbols = pre_tokenizers.Split(Regex(_SYMBOL), "isolated")
        backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), symbols])
    else:
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    undecided = settings.chinese == "auto" and settings.segmenter is None
    # Folding would turn Chinese punctuation into English, and change text that is to be taken as it is.
    opening = "".join(passage.text[:1000] for passage in islice(corpus, 1000))
    folds_forms = settings.split_punctuation and chinese.census(opening).fraction <= chinese.ONLY_QUOTED
    capitals = turkish_capitals(opening) if settings.lowercase else []
    backend.normalizer = _normalizer(settings, undecided or settings.chinese == "characters", folds_forms, capitals)
    counts = count_words(corpus, backend, settings.segmenter)
    han = sum(count for word, count in counts.items() if len(word) == 1 and chinese.is_han(word))
    if undecided and han > _SOME_CHINESE * counts.total() and _is_segmented(corpus):  # so English is read only once
        backend.normalizer = _normalizer(settings, by_character=False, folds_forms=folds_forms, capitals=capitals)
        counts = count_words(corpus, backend, None)
    min_count = settings.min_count or (2 if settings.kind == "subword" else 5)
    chosen = set(_CHOOSERS[settings.kind](counts, settings.vocab_size, min_count)) - set(vocabulary.SPECIAL_TOKENS)
    words = [word for word in vocabulary.frequent_words(counts, min_count) if word in chosen]
    pieces = sorted(chosen.difference(words))
    ids = {token: i for i, token in enumerate([*vocabulary.SPECIAL_TOKENS, *words, *pieces])}
    if settings.kind == "closed":
        backend.model = models.WordLevel(ids, unk_token=_ROLES["unk"])
    else:
        backend.model = models.WordPiece(ids, unk_token=_ROLES["unk"], max_input_chars_per_word=vocabulary.LONGEST_WORD)
    backend.save(str(folder / "tokenizer.json"))
    first = len(vocabulary.SPECIAL_TOKENS)
    fields = {"whole_words": [[first, first + len(words)]], "segmenter": settings.segmenter}
    (folder / "fields.json").write_text(json.dumps(fields))


def _normalizer(
    settings: TokenizerSettings, by_character: bool, folds_forms: bool, capitals: list[normalizers.Normalizer]
) -> normalizers.Normalizer:
    """Build the normaliser. With `folds_forms`, full-width letters and ligatures become the ordinary ones."""
    return normalizers.Sequence(
        [
            normalizers.NFKC() if folds_forms else normalizers.NFC(),
            normalizers.Replace(Regex(_INVISIBLE_SPACES), " "),
            normalizers.Replace(Regex(_INVISIBLE), ""),
            *capitals,
            normalizers.BertNormalizer(
                clean_text=False, handle_chinese_chars=by_character, strip_accents=False, lowercase=settings.lowercase
            ),
        ]
    )


def _is_segmented(corpus: Corpus) -> bool:
    """Whether most of the corpus's Chinese has spaces between its words, judged by its first million characters."""
    spaced = unspaced = 0  # characters
    for block in blocks(corpus):
        census = chinese.census("\n".join(passage.text for passage in block))
        if census.fraction <= chinese.ONLY_QUOTED:
            continue
        if census.unsegmented:
            unspaced += census.characters
        else:
            spaced += census.characters
        if spaced + unspaced > _CENSUS_CHARACTERS:
            break
    segmented = spaced > unspaced
    if segmented:
        log.info("The Chinese is segmented, so its words are kept whole (tokenizer.chinese=characters splits them).")
    return segmented


def _decoder(continues_text: bool) -> decoders.Decoder:
    """Build a decoder that joins pieces, and removes spaces beside Chinese unless they set off a Latin word."""
    wide = chinese.HAN + chinese.FULL_WIDTH
    stray_space = f"(?<=[{wide}]) (?![A-Za-z])|(?<![A-Za-z]) (?=[{wide}])|(?<=[“‘《]) | (?=[”》])|(?<=[—…]) (?=[—…])"
    steps = [decoders.WordPiece(), decoders.Fuse()]
    if continues_text:  # pipeline() decodes new tokens apart and appends them, so a first word brings its own space
        steps += [decoders.Replace(Regex(r"\A(?![.,?!]|\[CLS\])"), " "), decoders.Replace(Regex(r"\A ##"), "")]
    return decoders.Sequence([*steps, decoders.Replace(Regex(stray_space), "")])


def _wrap(backend: Tokenizer, closes_text: bool = True, **fields: Any) -> PreTrainedTokenizerFast:
    roles = {f"{role}_token": fields.pop(f"{role}_token", None) or token for role, token in _ROLES.items()}
    backend.add_special_tokens(list(roles.values()))
    if has_whole_word_pieces(backend):
        backend.decoder = _decoder(continues_text=not closes_text)
    cls, sep = roles["cls_token"], roles["sep_token"]
    backend.post_processor = processors.TemplateProcessing(
        single=[cls, "$A", sep] if closes_text else [cls, "$A"],
        pair=[cls, "$A", sep, "$B:1", f"{sep}:1"],
        special_tokens=[(token, backend.token_to_id(token)) for token in (cls, sep)],
    )
    names = ["input_ids", "token_type_ids", "attention_mask"]
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=names, bos_token=cls, eos_token=sep, **roles, **fields
    )


def has_whole_word_pieces(backend: Tokenizer) -> bool:
    """Tell whether words are spelt one by one, as in WordPiece, and not with the spaces around them."""
    return isinstance(backend.model, models.WordPiece | models.WordLevel)


def added_around(tokenizer: PreTrainedTokenizerFast) -> tuple[list[int], list[int]]:
    """Return the tokens that a tokenizer puts before a text, and those after it."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    own = [place for place, is_added in enumerate(encoded["special_tokens_mask"]) if not is_added]
    return encoded["input_ids"][: own[0]], encoded["input_ids"][own[-1] + 1 :]


def our_fields(tokenizer: PreTrainedTokenizerFast) -> dict[str, Any]:
    return {name: tokenizer.init_kwargs[name] for name in _OUR_FIELDS if name in tokenizer.init_kwargs}


def with_template(tokenizer: PreTrainedTokenizerFast, closes_text: bool) -> PreTrainedTokenizerFast:
    """Give a tokenizer the five special tokens and `[CLS] text [SEP]`. A text to be continued is left open."""
    roles = {f"{role}_token": getattr(tokenizer, f"{role}_token") for role in _ROLES}
    return _wrap(plain_backend(tokenizer), closes_text, **roles, **our_fields(tokenizer))


def with_normalizer(tokenizer: PreTrainedTokenizerFast, step: normalizers.Normalizer) -> PreTrainedTokenizerFast:
    """Return a tokenizer that first applies `step` to a text, and still does so when saved and loaded again."""
    backend = plain_backend(tokenizer)
    backend.normalizer = step if backend.normalizer is None else normalizers.Sequence([step, backend.normalizer])
    kept = ("model_max_length", "model_input_names", "padding_side", "truncation_side", "split_special_tokens")
    fields = {name: getattr(tokenizer, name) for name in kept} | tokenizer.special_tokens_map | our_fields(tokenizer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, **fields)  # a stock class would rebuild its normalizer


def plain_backend(tokenizer: PreTrainedTokenizerFast) -> Tokenizer:
    """Copy the Rust tokenizer, without the padding and truncation that the last call left switched on."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    return backend


def fingerprint(tokenizer: PreTrainedTokenizerFast) -> str:
    """Hash all that decides the tokens of a text, its template aside."""
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    parts = [state[name] for name in ("normalizer", "pre_tokenizer", "model", "added_tokens")]
    return digest(parts, our_fields(tokenizer).get("segmenter"))


def whole_words(tokenizer: PreTrainedTokenizerFast) -> dict[str, int]:
    """Return the tokens that are words of the text rather than pieces, with their ids, most frequent first."""
    spans = our_fields(tokenizer).get("whole_words")
    ids: list[int] = []
    for start, end in spans or [(0, len(tokenizer))]:
        ids += range(start, end)
    tokens = dict(zip(tokenizer.convert_ids_to_tokens(ids), ids, strict=True))
    if spans is not None:
        return tokens
    # Someone else's tokenizer does not say, so take all that can be a word.
    backend = plain_backend(tokenizer)
    if not has_whole_word_pieces(backend):
        # Among byte pairs, those are the texts that are one token after a space.
        words = [text.strip() for text in backend.decode_batch([[i] for i in ids])]
        spelt = backend.encode_batch([f" {word}" for word in words], add_special_tokens=False)
        return {word: i for word, i, encoding in zip(words, ids, spelt, strict=True) if word and encoding.ids == [i]}
    special = set(tokenizer.all_special_tokens)
    return {token: i for token, i in tokens.items() if token not in special and not token.startswith("##")}


def count_words(corpus: Corpus, backend: Tokenizer, segmenter: str | None) -> Counter[str]:
    words: Counter[str] = Counter()
    pending: list[pa.Table] = []
    chunker = Chunker(backend, segmenter)

    def fold_pending() -> None:
        _add_word_counts(words, pa.concat_tables(pending), chunker, backend)
        pending.clear()
        if len(words) > _MOST_WORDS:
            log.info(f"The text has over {_MOST_WORDS:,} different words. The rarer half are counted afresh from here.")
            for word in sorted(words, key=lambda word: (words[word], word))[: len(words) - _MOST_WORDS // 2]:
                del words[word]

    for chunked in chunker.read(corpus, keep=True):  # for the encoder, which comes next
        if sum(counted.num_rows for counted in pending) > _PENDING_CHUNKS:
            fold_pending()
        pending.append(pa.table({"chunk": chunked.distinct, "n": np.bincount(chunked.sequence)}))
    fold_pending()
    if not words:
        raise UserError(f"{corpus.name} has no words in it. Pass some text to --data.")
    return words


def _add_word_counts(words: Counter[str], chunk_counts: pa.Table, chunker: Chunker, backend: Tokenizer) -> None:
    totals = chunk_counts.group_by("chunk").aggregate([("n", "sum")])
    is_word = chunker.are_words(totals["chunk"])
    whole = totals.filter(is_word).to_pydict()
    words.update(dict(zip(whole["chunk"], whole["n_sum"], strict=True)))

    # The tokenizer splits the other chunks, and those with one count go to it together.
    others = totals.filter(pc.invert(is_word))
    by_count = others.group_by("n_sum").aggregate([("chunk", "list")]).to_pydict()
    for count, chunks in zip(by_count["n_sum"], by_count["chunk_list"], strict=True):
        for start in range(0, len(chunks), _CHUNKS_PER_CALL):
            text = " ".join(chunks[start : start + _CHUNKS_PER_CALL])
            for word in split_words(backend, text):
                words[word] = words.get(word, 0) + count
