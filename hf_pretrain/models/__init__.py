"""The model families. Importing this package registers them with the Auto classes."""

import transformers

from .base import Backbone
from .bert import HfpBertModel
from .characters import HfpElmoSpellingTokenizer, HfpElmoTokenizer
from .elmo import HfpElmoModel
from .glove import HfpGloveModel
from .gpt import HfpGptModel
from .nnlm import HfpNnlmModel
from .sentence_encoder import HfpSentenceEncoderModel
from .spelling import HfpSpellingTokenizer
from .word2vec import HfpWord2VecModel

FAMILIES: dict[str, type[Backbone]] = {
    "nnlm": HfpNnlmModel,
    "word2vec": HfpWord2VecModel,
    "glove": HfpGloveModel,
    "elmo": HfpElmoModel,
    "bert": HfpBertModel,
    "gpt": HfpGptModel,
}


def family_of(config: transformers.PreTrainedConfig) -> str | None:
    """Return a config's key in `FAMILIES`, or None for a stock model."""
    return next((name for name, each in FAMILIES.items() if each.config_class.model_type == config.model_type), None)


_TOKENIZERS = {each.__name__: each for each in (HfpElmoTokenizer, HfpSpellingTokenizer, HfpElmoSpellingTokenizer)}
CLASSES: dict[str, type] = dict(_TOKENIZERS)  # what `hf_pretrain` exports, by name

for backbone in FAMILIES.values():
    CLASSES |= {member.__name__: member for member in (backbone.config_class, *backbone.family().values())}

for backbone in (*FAMILIES.values(), HfpSentenceEncoderModel):
    transformers.AutoConfig.register(backbone.config_class.model_type, backbone.config_class)
    for auto_class, model_class in backbone.family().items():
        getattr(transformers, auto_class).register(backbone.config_class, model_class)

# AutoTokenizer finds the class by the name in tokenizer_config.json, so ELMo with a table keeps its plain tokenizer.
transformers.models.auto.tokenization_auto.REGISTERED_TOKENIZER_CLASSES.update(_TOKENIZERS)
