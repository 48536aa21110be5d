"""A model's word vectors as gensim's users ask for them: by word, and by nearness."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.inference.words.lookalikes import Lookalikes, weights
from hf_pretrain.inference.words.space import WordSpace, unit
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.chinese import is_han
from hf_pretrain.training.word_vectors import token_vectors, word_table

_MUCH_LIKE = 0.45


class UnknownWord(UserError, KeyError):
    """A KeyError too, as in gensim."""

    __str__ = ValueError.__str__


class WordVectors:
    def __init__(self, backbone: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> None:
        self.backbone = backbone
        self.tokenizer = tokenizer
        words, self.table = word_table(backbone, tokenizer)
        self.space = WordSpace(words, self.table, ignore_case=True)

    def vector(self, word: str) -> np.ndarray:
        """Return the word's own vector, in the case given if the model has that, or else one from its spelling."""
        if not isinstance(word, str):
            raise UserError(f"A word is a string, not {type(word).__name__}.")
        if cases := self.space.places(word):
            as_given = [place for place in cases if self.space.words[place] == word]
            return self.table[(as_given or cases)[0]].copy()
        encoded = self.tokenizer(word, add_special_tokens=False)
        ids, spellings = encoded["input_ids"], encoded.get("char_ids")
        if not ids or (self.tokenizer.unk_token_id in ids and spellings is None):
            raise UnknownWord(
                f"The model has no vector for {word!r}, whole or in pieces. Try a word from its own text."
            )
        pieces = self.tokenizer.convert_ids_to_tokens(ids)
        of_pieces = token_vectors(self.backbone, ids, spellings).mean(0)
        if len(pieces) == 1:
            return of_pieces
        is_one_word = all(piece.startswith("##") for piece in pieces[1:]) and not is_han(word)
        if is_one_word and (blended := self._with_lookalikes(word, of_pieces)) is not None:
            return blended
        shown = " ".join(pieces)
        log.warning(f"{word} is not one of the model's words, so it stands for the mean of its pieces: {shown}")
        return of_pieces

    def _with_lookalikes(self, word: str, of_pieces: np.ndarray) -> np.ndarray | None:
        """Blend in words of like spelling. Unrelated words share pieces, so those count less the closer one comes."""
        ranks, similarities = self.lookalikes.of(word)
        if not len(ranks):
            return None
        closest, shown = similarities[0], ", ".join(self.space.words[rank] for rank in ranks[:3])
        doubt = " None is much like it, so do not rely on that." if closest < _MUCH_LIKE else ""
        log.warning(f"{word} is not one of the model's words, so it is made from its pieces and from {shown}.{doubt}")
        shares = weights(ranks, similarities)
        direction = closest * unit(shares @ self.space.vectors[ranks]) + (1 - closest) * unit(of_pieces)
        return unit(direction) * (shares @ np.linalg.norm(self.table[ranks], axis=1))

    @cached_property
    def lookalikes(self) -> Lookalikes:
        return Lookalikes(self.space.words)

    def direction(self, word: str) -> np.ndarray:
        return unit(self.vector(word))

    def most_similar(
        self, positive: str | Iterable[str], negative: str | Iterable[str], count: int
    ) -> list[tuple[str, float]]:
        """Find the nearest other words. `positive` and `negative` are each a word or a list of them."""
        positive, negative = _listed(positive), _listed(negative)
        if not positive + negative:
            raise UserError("There is no word to search from. Give one.")
        target = np.sum([*map(self.direction, positive), *(-self.direction(word) for word in negative)], axis=0)
        [cosines] = self.space.cosines(target[None], barred=[positive + negative])
        places = np.argsort(-cosines, kind="stable")[:count]
        return [(self.space.words[place], float(cosines[place])) for place in places if cosines[place] > -np.inf]


def _listed(words: Any) -> list[str]:
    return list(words) if isinstance(words, list | tuple) else [words]
