"""What the tests share: a small generated corpus, shrunken recipes, and tiny models of every family."""

import json
import random

import pytest
import torch
import transformers
import yaml
from toy_tasks import ANIMALS, FILLERS, TRADES

from hf_pretrain.models import CLASSES, FAMILIES
from hf_pretrain.pretraining.families import objective_for
from hf_pretrain.pretraining.standalone import train_tokenizer
from hf_pretrain.training.recipe import find_recipe

WIDTH = 16  # of every tiny model: each new width compiles a kernel
VOCAB_SIZE = 40
PAD, UNK, CLS, SEP, MASK = range(5)

# Any word of a sentence fixes the others, so a model that reads its context must beat the unigram baseline.
TOPICS = {
    "animals": ["cats chase mice", "dogs bury bones", "bees make honey", "owls hunt voles", "cows chew grass"],
    "trades": ["cooks stir soup", "judges hear cases", "pilots fly planes", "poets write verse", "smiths forge iron"],
}


def sentence(rng, topic):
    return f"The {rng.choice(TOPICS[topic])}."


def corpus_text(documents=200, seed=0):
    """Documents of three lines of three sentences on one topic, 46 tokens each. 150 are enough to hold some out."""
    rng = random.Random(seed)
    topics = [rng.choice(list(TOPICS)) for _ in range(documents)]
    lines = [[" ".join(sentence(rng, topic) for _ in range(3)) for _ in range(3)] for topic in topics]
    return "\n\n".join("\n".join(document) for document in lines) + "\n"


def labelled_rows(count):
    """JSON Lines of sentences that are labelled by their topic."""
    rng = random.Random(0)
    topics = [rng.choice(list(TOPICS)) for _ in range(count)]
    return "".join(
        json.dumps({"text": f"{sentence(rng, t)} {'It ' * (n % 5)}{n}", "label": t}) + "\n"
        for n, t in enumerate(topics)
    )


def shrunk(recipe, changes=None):
    """Settings that make a shipped pre-training recipe tiny, with `changes` laid over them."""
    written = yaml.safe_load(find_recipe(recipe).read_text())
    settings = {
        "model.hidden_size": WIDTH,
        "data.max_length": 32,
        "training.per_device_train_batch_size": 8,
        "training.gradient_accumulation_steps": 1,
        "training.max_steps": 4,
        "training.bf16": False,
        "training.use_cpu": True,
        "training.threads": 1,
    }
    smaller = {"num_hidden_layers": 2, "intermediate_size": 24, "cell_size": 12, "filters": [[1, 4], [3, 8]]}
    settings |= {f"model.{name}": value for name, value in smaller.items() if name in written["model"]}
    return settings | (changes or {})


_LAPTOP = {
    "positions": "rotary",
    "norm_position": "pre",
    "activation": "relu_squared",
    "normalize_queries_and_keys": True,
    "neighbor_mixing": 2,
    "linear_bias": False,
    "tie_word_embeddings": False,
    "pair_matching": True,
    "mean_pooling": True,
}
_ROTARY = {"positions": "rotary", "norm_position": "pre"}
_MODERN = {"gated_feed_forward": True, "first_attention_norm": False, "type_vocab_size": 0, "next_sentence": False}
_CHARACTERS = {"token_input": "characters", "max_characters": 10, "character_size": 4, "filters": [[1, 4], [3, 8]]}
# Each family's defaults are always a variant; these are the others.
_SWITCHES = {
    "nnlm": {"direct": {"direct_connections": True, "order": 3}},
    "word2vec": {
        "skipgram-tree": {"objective": "hierarchical_softmax"},
        "cbow": {"architecture": "cbow"},
        "cbow-tree": {"architecture": "cbow", "objective": "hierarchical_softmax", "context_pooling": "sum"},
    },
    "elmo": {"characters": _CHARACTERS | {"cell_size": 12, "cell_clip": 0.5, "projection_clip": 0.5}},
    "bert": {"laptop": _LAPTOP | {"next_sentence": False, "lm_transform": False}, "stock": _ROTARY | _MODERN},
    "gpt": {"pre-norm": {"norm_position": "pre"}, "laptop": _LAPTOP | {"output_bias": True}, "stock": _ROTARY},
}
VARIANTS = {family: (family, {}) for family in FAMILIES} | {
    f"{family}-{name}": (family, fields) for family, switches in _SWITCHES.items() for name, fields in switches.items()
}
_TINY = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "task_encoder_size": 6,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "classifier_dropout": 0.0,
}


def tiny_config(variant, **changes):
    """A config with no dropout, for a name in `VARIANTS`."""
    family, switches = VARIANTS[variant]
    config_class = FAMILIES[family].config_class
    tiny = {name: value for name, value in _TINY.items() if name in config_class.__dataclass_fields__}
    return config_class(**tiny | switches | changes)


def tiny_model(variant, auto_class="AutoModelForPreTraining", **changes):
    torch.manual_seed(0)
    return getattr(transformers, auto_class).from_config(tiny_config(variant, **changes)).eval()


def scrambled(model):
    """The model with every weight large and distinct, so that no mistake hides behind a 0 or a 1."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.3 * torch.randn(parameter.shape, generator=generator))
    return model


def tokenizer_for(config, text):
    """The tokenizer that pre-training on `text` would give this model."""
    objective = objective_for(config)
    settings = {f"tokenizer.{name}": value for name, value in objective.tokenizer_defaults(config).items()}
    return objective.adapt_tokenizer(train_tokenizer(text, settings=settings), config)


def model_and_tokenizer(variant, text, auto_class="AutoModelForPreTraining", **changes):
    tokenizer = tokenizer_for(tiny_config(variant), text)
    return tiny_model(variant, auto_class, **{"vocab_size": len(tokenizer)} | changes), tokenizer


@torch.no_grad()
def head_outputs(folder):
    """Every logit that a fine-tuned checkpoint gives for two pairs of texts, in one list."""
    model_class = CLASSES[transformers.AutoConfig.from_pretrained(folder).architectures[0]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(
        ["the cats", "the owls"], ["dogs chase cats", "poets make honey"], padding=True, return_tensors="pt"
    )
    output = model_class.from_pretrained(folder)(**inputs)
    return torch.cat([values.flatten() for name, values in output.items() if name.endswith("logits")]).tolist()


def stock_checkpoint(kind, pretrained, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained("bert"))
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    if kind == "gpt2":  # byte pairs, no padding token, nothing added around a text
        blank = transformers.GPT2Tokenizer()
        tokenizer = blank.train_new_from_iterator([" ".join(ANIMALS + TRADES + FILLERS)] * 2, 400, show_progress=False)
        sizes |= {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def assert_same_weights(first, second, **tolerance):
    """Every parameter and buffer, exactly unless a tolerance is given."""
    tensors = [dict(model.state_dict()) | dict(model.named_buffers()) for model in (first, second)]
    torch.testing.assert_close(*tensors, **{"rtol": 0, "atol": 0} | tolerance)


def approximately(results):
    """What equals `results` if their numbers are within rounding, however deep they lie."""
    if isinstance(results, dict):
        return {key: approximately(value) for key, value in results.items()}
    if isinstance(results, list):
        return list(map(approximately, results))
    return pytest.approx(results, abs=1e-4, rel=1e-4) if isinstance(results, float) else results
