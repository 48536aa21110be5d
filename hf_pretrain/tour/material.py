"""What the demo runs on: labelled paragraphs, and some words to try the models with."""

from typing import NamedTuple


class Paragraph(NamedTuple):
    text: str
    label: str
    held_out: bool
    altered: str | None = None  # what the classifiers are given, if that is not the text itself


class Prompts(NamedTuple):
    word: str  # whose neighbours are shown
    opening: str  # to be continued
    masked: str
    ambiguous: str  # a word of each of the `sentences`
    sentences: list[str]


class Material(NamedTuple):
    paragraphs: list[Paragraph]
    question: str  # that the labels answer
    prompts: Prompts
