"""A tag for each word, read from the word's first token. A long sentence is covered by overlapping windows."""

import dataclasses
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from tokenizers.models import BPE
from transformers import PreTrainedModel

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.base import IGNORED
from hf_pretrain.tasks.labels import learn_classes
from hf_pretrain.tasks.readers import TaggedSentence, Tagger, read_tagged
from hf_pretrain.tasks.schemes import SCHEME_TAG, Grammar, parse_tag
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.task import Features, Prediction, Task
from hf_pretrain.text.chinese import is_han

Place = tuple[int, int]  # a window, and a position in it
# In raw text a quote or a bracket clings to the next word, and would be the token that its tag is read from.
_OPENING = re.compile(r"""^(["(\[{“‘«]+(?=\w)|'(?=[A-Z][a-z]))""")


class Tagging(Task[TaggedSentence]):
    auto_class = "AutoModelForTokenClassification"

    def read(self, source: Source, labelled: bool) -> Iterator[TaggedSentence]:
        tagger = None if labelled else Tagger(self.classes, self.settings.chinese, self.segment)
        return read_tagged(source, self.settings.reading, labelled=labelled, tagger=tagger)

    def label(self, row: TaggedSentence) -> Any:
        return row.tags

    def text(self, row: TaggedSentence) -> Hashable:
        return tuple(row.words)

    def guess(self, prediction: Prediction) -> Any:
        return prediction["tags"]

    def learn(self, rows: list[TaggedSentence]) -> list[TaggedSentence]:
        counts = Counter(tag for row in rows for tag in row.tags or ())
        self.set_classes(learn_classes(counts, self.settings.label_map))
        if len(self.classes) < 2:
            raise UserError(f"Every word has the tag {self.classes[0]}. Name the right column with data.label_column.")
        odd = [tag for tag in self.classes if not SCHEME_TAG.fullmatch(tag)]
        if odd and sum(tag[:2].upper() in ("B-", "I-") for tag in self.classes) > len(odd):
            where = next((row.where for row in rows if odd[0] in (row.tags or ())), "data.label_map")
            raise UserError(
                f"{where}: the tag {odd[0]} lacks the B- or I- that the others have. "
                "Mend it, or map it with data.label_map."
            )
        log.info(f"{len(self.classes)} tags, scored by {'word' if odd else 'entity'}.")
        if self.settings.well_formed is None:
            ids = {tag: self.config.label2id.get(name, 0) for tag, name in self.matcher.match(counts).items()}
            grammar = Grammar(self.classes)
            slips = sum(not grammar.accepts([ids[tag] for tag in row.tags or ()]) for row in rows)
            self.settings = dataclasses.replace(self.settings, well_formed=not odd and slips <= len(rows) / 100)
        lengths = [len(word) for row in rows for word in row.words if is_han(word)]
        if self.settings.chinese is None and lengths:
            self.settings = dataclasses.replace(
                self.settings, chinese="words" if np.mean(lengths) > 1.1 else "characters"
            )
        return rows

    def encode(self, rows: list[TaggedSentence]) -> list[Features]:
        classes = self.matcher.match(Counter(tag for row in rows for tag in row.tags or ()))
        features, places = self._windows(rows)
        for window in features:
            window["labels"] = np.full(len(window["input_ids"]), IGNORED)
        for row, row_places in zip(rows, places, strict=True):
            for tag, (window_number, position) in zip(row.tags or (), row_places, strict=True):
                features[window_number]["labels"][position] = self.config.label2id.get(classes[tag], IGNORED)
        return features

    def predict(self, model: PreTrainedModel, rows: list[TaggedSentence]) -> list[Prediction]:
        features, places = self._windows(rows)
        logits, names = self.run(model, features, lambda output, _: output.logits), self.classes
        grammar, results = Grammar(names), []
        for row, row_places in zip(rows, places, strict=True):
            by_word = np.reshape([logits[window][position] for window, position in row_places], (-1, len(names)))
            ids = grammar.best(by_word) if self.settings.well_formed else by_word.argmax(1)
            results.append({"words": row.words, "tags": [names[i] for i in ids]})
        return results

    def _windows(self, rows: list[TaggedSentence]) -> tuple[list[Features], list[list[Place]]]:
        """The windows of all rows, and for each word its first token in the window where it has most context."""
        spelt = [[self._visible(_OPENING.sub("", word)) for word in row.words] for row in rows]
        lead = " " * isinstance(self.tokenizer.backend_tokenizer.model, BPE)  # a byte-pair word begins with its space
        stride = min(self.settings.stride, (self.max_length - 2) // 2)
        encoded = self.tokenize(
            [lead + " ".join(words) for words in spelt], truncation=True, stride=stride, return_overflowing_tokens=True
        )
        starts = [list(accumulate((len(word) + 1 for word in words), initial=len(lead))) for words in spelt]
        best: list[dict[int, tuple[int, int, Place]]] = [{} for _ in rows]
        for window, (row, encoding) in enumerate(
            zip(encoded["overflow_to_sample_mapping"], encoded.encodings, strict=True)
        ):
            previous = None
            for position, ((start, end), part) in enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True)):
                word = bisect_right(starts[row], end - 1) - 1  # by its end: a token may include the space before
                if part is not None and end > max(start, len(lead)) and word != previous:
                    candidate = (start, -min(position, len(encoding) - position), (window, position))
                    best[row][word], previous = min(best[row].get(word, candidate), candidate), word
        places = []
        for row, found in zip(rows, best, strict=True):
            if len(found) < len(row.words):
                raise UserError(f"{row.where}: the tokenizer gives no token of its own to one of the words. Remove it.")
            places.append([found[word][2] for word in range(len(row.words))])
        return self.features(encoded), places

    def _visible(self, word: str) -> str:
        """A word that the tokenizer would drop, such as a zero-width space, still needs a token to carry its tag."""
        if word.isalnum() or self.tokenizer.backend_tokenizer.encode(word, add_special_tokens=False).ids:
            return word
        return self.tokenizer.unk_token or "?"

    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring:
        from hf_pretrain.tasks.metrics import TagScorer

        counts = Counter(tag for tags in labels for tag in tags)
        in_scheme = all(map(SCHEME_TAG.fullmatch, counts))
        kinds = {f"-{kind}".rstrip("-") for place, kind in map(parse_tag, self.classes) if place != "O"}
        if in_scheme and kinds:
            # The file may use another scheme than the model, so it is the kinds of entity that have to be known.
            matcher = self.matcher.knowing(sorted(f"{place}{kind}" for kind in kinds for place in "BIESMLU"))
            outside = {tag: "O" for tag in counts if tag.upper() == "O"}  # these always fit, and would hide a misfit
            inside = Counter({tag: count for tag, count in counts.items() if tag not in outside})
            classes = outside | matcher.match(inside, self.lenient)
        else:
            classes = self.matcher.match(counts, self.lenient)
        if in_scheme and not kinds:  # the model's tags are LABEL_0 and so on, and only the file's show the entities
            meanings = {name: tag for tag, name in classes.items()}
            guesses, gold = [[meanings.get(tag, tag) for tag in tags] for tags in guesses], labels
        else:
            gold = [[classes[tag] or "O" for tag in tags] for tags in labels]
        # Either side will do: one odd tag on the other must not turn the score into the far higher word accuracy.
        sides = self.classes, {tag for tags in gold for tag in tags}
        by_entity = any(all(map(SCHEME_TAG.fullmatch, tags)) for tags in sides)
        usual = Counter(tag for tags in gold for tag in tags).most_common(1)
        constant = [[usual[0][0] for _ in tags] for tags in gold]
        if not by_entity:
            return Scoring(TagScorer(), guesses, gold, constant)
        note = "An entity is right if its kind and both ends are. It may start with I-, as in conlleval."
        return Scoring(TagScorer(), guesses, gold, constant, ("f1", "precision", "recall"), note, {"by_entity": True})
