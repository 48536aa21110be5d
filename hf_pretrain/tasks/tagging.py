"""A tag for each word: entities, slots or parts of speech."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from hf_pretrain.data.readers.examples import TaggedSentence
from hf_pretrain.data.readers.tagged import in_units, read_marked, read_tagged
from hf_pretrain.data.readers.units import find_units
from hf_pretrain.data.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.chinese import is_han
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.runtime.kinds import TagAnswers
from hf_pretrain.runtime.schemes import SCHEME_TAG, Grammar, parse_tag
from hf_pretrain.runtime.words import Tagger
from hf_pretrain.tasks.labels import LabelMatcher, is_whole, learn_classes, misnumbered
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Task

Tags = list[str]  # one for each word of a sentence

_IGNORED = -100  # the label that torch's losses leave out
_TOLERATED_SLIPS = 0.01  # the fraction of sentences that may break a scheme which the others obey


def _count(rows: list[TaggedSentence]) -> Counter[str]:
    return Counter(tag for row in rows for tag in row.tags or ())


class Tagging(Task[TaggedSentence], TagAnswers):
    @classmethod
    def learn(cls, settings: TaskSettings, rows: list[TaggedSentence]) -> Self:
        classes = learn_classes(_count(rows), settings.label_map)
        if len(classes) < 2:
            raise UserError(f"Every word has the tag {classes[0]}. Name the right column with data.label_column.")
        in_scheme = _require_one_scheme(classes, rows)
        log.info(f"{len(classes)} tags, scored by {'entity' if in_scheme else 'word'}.")
        if all(map(is_whole, classes)):
            log.warning(
                "The tags are bare numbers, so no entities can be found or scored. If they mark entities, name them: "
                "--set 'data.label_map={0: O, 1: B-PER, ...}'"
            )
        if settings.well_formed is None:
            well_formed = False
            if in_scheme:
                grammar, sentences = Grammar(classes), cls(settings, classes).label_ids(rows)
                slips = sum(not grammar.accepts([max(i, 0) for i in ids]) for ids in sentences)
                well_formed = slips <= _TOLERATED_SLIPS * len(rows)
            settings = dataclasses.replace(settings, well_formed=well_formed)
        lengths = [len(word) for row in rows for word in row.words if is_han(word)]
        if settings.chinese is None and lengths:
            settings = dataclasses.replace(settings, chinese="words" if np.mean(lengths) > 1.1 else "characters")
        return cls(settings, classes, lenient=True)

    @classmethod
    def read(cls, source: Source, settings: TaskSettings) -> Iterator[TaggedSentence]:
        return read_tagged(source, settings.reading, labelled=True, tagger=Tagger(units=settings.units))

    @classmethod
    def read_whole(cls, source: Source, settings: TaskSettings) -> tuple[list[TaggedSentence], TaskSettings]:
        """Read a split. The first decides `data.units`, before its spans become tags."""
        if settings.units is not None:
            return super().read_whole(source, settings)
        marked = list(read_marked(source, settings.reading, labelled=True, tagger=Tagger(units=[])))
        settings = dataclasses.replace(settings, units=find_units(marked))
        rows = list(in_units(marked, Tagger(units=settings.units)))
        return rows, cls.settings_after(settings, rows)

    def read_unlabelled(self, source: Source, segment: Callable[[str], str]) -> Iterator[TaggedSentence]:
        return read_tagged(source, self.settings.reading, labelled=False, tagger=self.tagger(segment))

    @staticmethod
    def label(row: TaggedSentence, settings: TaskSettings) -> list[str] | None:
        return row.tags

    @staticmethod
    def text(row: TaggedSentence) -> Hashable:
        return tuple(row.words)

    @cached_property
    def matcher(self) -> LabelMatcher:
        return LabelMatcher(self.classes, self.settings.label_map, commonest="O" if "O" in self.classes else None)

    def label_ids(self, rows: list[TaggedSentence]) -> list[list[int]]:
        """Return the class of each word, or -100 where it is withheld."""
        ids = {tag: self.class_ids.get(name or "", _IGNORED) for tag, name in self.matcher.match(_count(rows)).items()}
        return [[ids[tag] for tag in row.tags or ()] for row in rows]

    def confidences(self, prediction: Prediction) -> list[float]:
        return [entity["score"] for entity in prediction.get("entities", ())]

    def guess(self, prediction: Prediction) -> Tags:
        return prediction["tags"]

    def scoring(self, guesses: list[Tags], labels: list[Tags]) -> Scoring[Tags, Tags]:
        from hf_pretrain.tasks.metrics import TagMetric

        guesses, gold = self._in_the_same_names(guesses, labels)
        counts = Counter(tag for tags in gold for tag in tags)
        constant = [[tag for tag, _ in counts.most_common(1)] * len(tags) for tags in gold]
        # Either side will do: one odd tag on the other must not turn the score into the far higher word accuracy.
        by_entity = any(all(map(SCHEME_TAG.fullmatch, tags)) for tags in (self.classes, counts))
        if not by_entity:
            return Scoring(TagMetric(), guesses, gold, constant, options={"by_entity": False})
        note = "An entity is right if its kind and both ends are. It may start with I-, as in conlleval."
        return Scoring(TagMetric(), guesses, gold, constant, ("f1", "precision", "recall"), note, {"by_entity": True})

    def _in_the_same_names(self, guesses: list[Tags], labels: list[Tags]) -> tuple[list[Tags], list[Tags]]:
        counts = Counter(tag for tags in labels for tag in tags)
        in_scheme = all(map(SCHEME_TAG.fullmatch, counts))
        kinds = {kind for place, kind in map(parse_tag, self.classes) if place != "O"}
        if in_scheme and kinds:
            # The file may use another scheme than the model, so it is the kinds of entity that have to be known.
            forms = [parts for kind in sorted(kinds) for place in "BIESMLU" for parts in ((place, kind), (kind, place))]
            matcher = self.matcher.knowing(mark.join(filter(None, parts)) for parts in forms for mark in "-_")
            outside = {tag: "O" for tag in counts if tag.upper() == "O"}  # these always fit, and would hide a misfit
            inside = Counter({tag: count for tag, count in counts.items() if tag not in outside})
            classes = outside | matcher.match(inside, self.lenient)
        else:
            classes = self.matcher.match(counts, self.lenient)
            ids = {tag: name for tag, name in classes.items() if name and is_whole(tag) and not is_whole(name)}
            if ids and not self.settings.label_map:
                _require_the_models_order(ids, guesses, labels)
        if in_scheme and not kinds:  # the model's tags are LABEL_0 and so on, and only the file's show the entities
            meanings = {name: tag for tag, name in classes.items()}
            return [[meanings.get(tag, tag) for tag in tags] for tags in guesses], labels
        return guesses, [[classes[tag] or "O" for tag in tags] for tags in labels]


def _require_the_models_order(ids: dict[str, str], guesses: list[Tags], labels: list[Tags]) -> None:
    """Refuse `ids` that the model's guesses contradict: another numbering fits most words of entities, and this few."""
    guessed: dict[str, Counter[str]] = defaultdict(Counter)
    for guess, label in zip(chain.from_iterable(guesses), chain.from_iterable(labels), strict=True):
        if ids.get(label, "O") != "O":
            guessed[label][guess] += 1
    likely = {label: counts.most_common(1)[0][0] for label, counts in guessed.items()}
    # One id for each tag, since a weak model guesses the same for all.
    meanings = {tag: label for label, tag in likely.items() if tag != "O"}
    renumbered = sum(guessed[label][tag] for tag, label in meanings.items())
    agreeing = sum(counts[ids[label]] for label, counts in guessed.items())
    if renumbered > max(sum(counts.total() for counts in guessed.values()) / 2, 2 * agreeing):
        tag, label = next((tag, label) for tag, label in meanings.items() if tag != ids[label])
        raise misnumbered(label, ids[label], tag)


def _require_one_scheme(classes: list[str], rows: list[TaggedSentence]) -> bool:
    """Tell whether all the tags are of a scheme such as BIO. If only most are, refuse the others as slips."""
    odd = [tag for tag in classes if not SCHEME_TAG.fullmatch(tag)]
    if odd and sum(tag[:2].upper() in ("B-", "I-") or tag.endswith(("-B", "-I")) for tag in classes) > len(odd):
        where = next((row.where for row in rows if odd[0] in (row.tags or ())), "data.label_map")
        raise UserError(
            f"{where}: the tag {odd[0]} lacks the B- or I- that the others have. "
            "Mend it, or map it with data.label_map."
        )
    return not odd
