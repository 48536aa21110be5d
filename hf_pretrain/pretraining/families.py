"""The objective that pre-trains each family."""

from transformers import PreTrainedConfig

from hf_pretrain.messages import UserError
from hf_pretrain.models import family_of
from hf_pretrain.pretraining.bert import MaskedLM
from hf_pretrain.pretraining.elmo import BothDirections
from hf_pretrain.pretraining.glove import Glove
from hf_pretrain.pretraining.language_model import NextToken
from hf_pretrain.pretraining.objective import Objective
from hf_pretrain.pretraining.word2vec import Word2Vec

OBJECTIVES: dict[str, type[Objective]] = {
    "nnlm": NextToken,
    "word2vec": Word2Vec,
    "glove": Glove,
    "elmo": BothDirections,
    "bert": MaskedLM,
    "gpt": NextToken,
}


def objective_for(config: PreTrainedConfig) -> type[Objective]:
    family = family_of(config)
    if family is None:
        raise UserError(f"This is a stock {config.model_type} checkpoint. Convert it with `hf-pretrain import` first.")
    return OBJECTIVES[family]
