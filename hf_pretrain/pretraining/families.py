"""The objective that pre-trains each family, and each kind of stock model."""

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, PreTrainedConfig

from hf_pretrain.messages import UserError
from hf_pretrain.models import family_of
from hf_pretrain.pretraining.bert import MaskedLM
from hf_pretrain.pretraining.elmo import BothDirections
from hf_pretrain.pretraining.glove import Glove
from hf_pretrain.pretraining.language_model import NextToken
from hf_pretrain.pretraining.objective import Objective
from hf_pretrain.pretraining.stock import StockMaskedLM, StockNextToken, StockObjective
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
    return stock_objective(config) if family is None else OBJECTIVES[family]


def can_be_continued(config: PreTrainedConfig) -> bool:
    is_language_model = type(config) in MODEL_FOR_MASKED_LM_MAPPING or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    return family_of(config) is not None or (is_language_model and not config.is_encoder_decoder)


def stock_objective(config: PreTrainedConfig) -> type[StockObjective]:
    if not can_be_continued(config):
        what = "an encoder-decoder" if config.is_encoder_decoder else "neither"
        raise UserError(
            "Only a masked or a causal language model can be pre-trained further or scored on text, "
            f"and this {config.model_type} model is {what}."
        )
    is_decoder = getattr(config, "is_decoder", False) or getattr(config, "causal", False)  # BERT can be, and XLM
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and is_decoder
    return StockMaskedLM if type(config) in MODEL_FOR_MASKED_LM_MAPPING and not is_causal else StockNextToken
