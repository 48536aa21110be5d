"""The demo's material from a user's own data, with labels or without, in English or Chinese."""

import heapq
import random
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from hf_pretrain.data.sources import Part, Source, find_parts
from hf_pretrain.finetuning.sources import rereadable, source_name
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime import chinese
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.sentences import split_sentences
from hf_pretrain.tour.material import Material, Paragraph, Prompts

_MOST_PARAGRAPHS, _LEAST_PARAGRAPHS = 20_000, 100
_LEAST_BYTES, _MOST_BYTES = 30, 400  # of a paragraph: enough to say something, and not for a model to cut it
_MOST_FILES = 10
_WORD = re.compile(rf"[{chinese.HAN}]|(?<![\w'’-])[^\W\d_{chinese.HAN}]{{4,}}(?![\w'’-])")
_SENTENCES = 6
_SENTENCE_BYTES, _CONTEXT_BYTES = 60, 25  # the best to show: of a sentence, and of its part before the word


def own_material(data: Source) -> Material:
    data = rereadable(data)
    question: str | None
    try:
        rows, question = _labelled(data), "Which label does this text have?"
    except UserError as error:
        log.info(f"Taking it as text without labels. {error}")
        rows, question = _labelled_by_place(find_parts(data))
    rows = list({text.lower(): (text, label) for text, label in rows}.values())
    if len(rows) < _LEAST_PARAGRAPHS:
        raise UserError(f"The demo needs {_LEAST_PARAGRAPHS} different paragraphs or rows, and finds {len(rows)}.")
    paragraphs = [Paragraph(text, label, held_out=number % 10 == 9) for number, (text, label) in enumerate(rows)]
    prompts = _prompts([each for each in paragraphs if not each.held_out])
    if question is None:
        paragraphs, question = _half_shuffled(paragraphs), "Are these words in their own order, or shuffled?"
    return Material(paragraphs, question, prompts)


def _labelled(data: Source) -> list[tuple[str, str]]:
    settings = TaskSettings(task="classification")
    # A sample, shuffled: a file may be sorted by label, or take its labels in turn.
    rows = heapq.nsmallest(
        _MOST_PARAGRAPHS, Classification.read(data, settings), key=lambda row: zlib.crc32(ascii(row.text).encode())
    )
    labelled = [(_clipped(row.text), str(row.label)) for row in rows if isinstance(row.label, str)]
    if len(labelled) < len(rows) / 2 or not 2 <= len({label for _, label in labelled}) <= len(labelled) / 10:
        raise UserError("It has no column of classes.")
    return labelled


def _labelled_by_place(parts: list[Part]) -> tuple[list[tuple[str, str]], str | None]:
    """Label paragraphs by file, or else by quarter, which finds a word of the subject but is no question to ask."""
    if 2 <= len(parts) <= _MOST_FILES:
        most = _MOST_PARAGRAPHS // len(parts)
        names = list(map(source_name, parts))
        if len(set(names)) < len(names):
            names = [f"{number}. {name}" for number, name in enumerate(names, 1)]
        named = zip(names, parts, strict=True)
        rows = [(text, name) for name, part in named for text in islice(_paragraphs([part]), most)]
        return rows, "Which file is this paragraph from?"
    texts = list(islice(_paragraphs(parts), _MOST_PARAGRAPHS))
    rows = [(text, str(4 * number // len(texts))) for number, text in enumerate(texts)]
    return rows, None


def _half_shuffled(paragraphs: list[Paragraph]) -> list[Paragraph]:
    rng, labelled = random.Random(0), []
    for each in paragraphs:
        words = chinese.CHARACTER_OR_WORD.findall(each.text)
        if is_shuffled := rng.random() < 0.5:
            rng.shuffle(words)
        labelled.append(each._replace(label="shuffled" if is_shuffled else "in order", altered=" ".join(words)))
    return labelled


def _paragraphs(parts: list[Part]) -> Iterator[str]:
    """Yield the lines, a long one cut between its sentences."""
    for passage in Corpus(parts):
        paragraph = ""
        for sentence in split_sentences(passage.text):
            paragraph += sentence
            if len(paragraph.encode()) >= _MOST_BYTES // 3:
                yield _clipped(paragraph)
                paragraph = ""
        if len(paragraph.encode()) >= _LEAST_BYTES:
            yield _clipped(paragraph)


def _clipped(text: str) -> str:
    clipped = " ".join(text.split()).encode()[:_MOST_BYTES].decode(errors="ignore")
    return clipped if len(clipped.encode()) < _MOST_BYTES - 4 else re.sub(r" \w{0,20}$", "", clipped)


def _prompts(paragraphs: list[Paragraph]) -> Prompts:
    """Make prompts about the word that best tells one label from the others: a word of the subject, not of grammar."""
    sizes = Counter(each.label for each in paragraphs)
    by_label = Counter((word, each.label) for each in paragraphs for word in set(_WORD.findall(each.text.lower())))
    totals: Counter[str] = Counter()
    for (word, _), count in by_label.items():
        totals[word] += count
    if not totals or max(totals.values()) < _SENTENCES:
        raise UserError("No word recurs in this text often enough to show. Give the demo more text.")

    def surplus(pair: tuple[str, str]) -> float:
        expected = totals[pair[0]] * sizes[pair[1]] / len(paragraphs)
        return (by_label[pair] - expected) / expected**0.5

    common = {word for word, count in totals.most_common(200) if count >= _SENTENCES}
    word, _ = max((pair for pair in by_label if pair[0] in common), key=lambda pair: (surplus(pair), pair))
    found = [
        (sentence.strip(), match)
        for each in paragraphs
        for sentence in split_sentences(each.text)
        for match in _WORD.finditer(sentence.strip())
        if match[0].lower() == word
    ]
    sentence, match = min(found, key=lambda pair: _unfitness_as_a_prompt(*pair))
    masked = f"{sentence[: match.start()]}[MASK]{sentence[match.end() :]}"
    sentences = list(dict.fromkeys(text for text, _ in found))
    short = sorted(sentences, key=lambda text: abs(len(text.encode()) - _SENTENCE_BYTES))[:_SENTENCES]
    return Prompts(word, sentence[: match.end()], masked, word, short)


def _unfitness_as_a_prompt(sentence: str, word: re.Match[str]) -> float:
    """Rate a sentence as a prompt. The context before the word matters most, and then that the sentence is short."""
    context = len(sentence[: word.start()].encode())
    return abs(context - _CONTEXT_BYTES) + len(sentence) / 5
