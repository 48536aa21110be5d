"""Readers of users' task files. No row is dropped, merged or retyped without a message."""

from hf_pretrain.data.readers.examples import Answer, ClassName, Question, ReadOptions, TaggedSentence, TextExample
from hf_pretrain.data.readers.questions import read_questions
from hf_pretrain.data.readers.running_text import Tagger
from hf_pretrain.data.readers.splits import find_splits
from hf_pretrain.data.readers.tagged import read_tagged
from hf_pretrain.data.readers.texts import read_texts

__all__ = [
    "Answer",
    "ClassName",
    "Question",
    "ReadOptions",
    "TaggedSentence",
    "Tagger",
    "TextExample",
    "find_splits",
    "read_questions",
    "read_tagged",
    "read_texts",
]
