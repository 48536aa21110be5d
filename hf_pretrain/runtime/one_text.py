"""The short cut for a call with one ordinary text, to a table of word vectors. The usual way takes far longer."""

from typing import Any, NamedTuple, Self

from .answering import able_to_abstain, decode_abstaining
from .bags import Bags
from .classes import Prediction
from .inputs import Counts
from .look_up import LookUp
from .rows import encodable
from .runner import Answerer, Runner

_LONGEST = 1000  # characters. Counting more tokens is quicker in NumPy.


class OneText(NamedTuple):
    runner: Runner[Any]
    bags: Bags
    look_up: LookUp

    @classmethod
    def of(cls, runner: Answerer[Any]) -> Self | None:
        """Return the short cut of a model that has one."""
        if not isinstance(runner, Runner) or (bags := runner.bags) is None or runner.task.takes_pairs:
            return None
        look_up = runner.codec.look_up
        return cls(runner, bags, look_up) if look_up and look_up.width == 1 else None

    def answer(self, text: str, top_k: int | None, abstain: float | None) -> Prediction | None:
        """Return None for whatever needs the usual way: a blank or long text, Chinese to segment, or a fault."""
        runner, bags, look_up = self
        task, facts = runner.task, look_up.tokenizing.facts
        if not 0 < len(text := text.strip()) <= _LONGEST:
            return None
        if not text.isascii() and (facts.segmenter or facts.expects_spaces):
            return None
        if len(ids := look_up.ids(encodable(text))) > runner.codec.max_length:
            return None
        logits, mean = bags.of_one(ids)
        if not logits.dot(logits) >= 0:  # NaN
            return None
        if unknown := ids.count(facts.unknown_id):
            Counts(unknown=unknown, tokens=len(ids) - len(look_up.opening + look_up.closing) // 4).warn("inputs")
        if abstain is None:
            return task.decode([], logits[None], top_k)[0]
        return decode_abstaining(able_to_abstain(runner, abstain), [], (logits[None], mean[None]), top_k, abstain)[0]
