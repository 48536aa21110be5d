"""Scoring a pre-trained checkpoint on text."""

from dataclasses import replace

from hf_pretrain.data.sources import Source
from hf_pretrain.models import family_of
from hf_pretrain.pretraining.families import objective_for
from hf_pretrain.pretraining.settings import CorpusSettings
from hf_pretrain.pretraining.stock_start import longest_input
from hf_pretrain.pretraining.whole_text import whole_text_objective
from hf_pretrain.text.store import encode_corpus
from hf_pretrain.training.arguments import inference_device
from hf_pretrain.training.checkpoint import Checkpoint, load_config, load_model, load_tokenizer
from hf_pretrain.training.recipe import Recipe, Settings
from hf_pretrain.training.results import Results
from hf_pretrain.training.sentence_modules import read_encoder

_USUAL_LENGTH = 512


def evaluate_text(model: Checkpoint, data: Source, settings: Settings | None) -> Results:
    """Compute a pre-trained checkpoint's own objective on `data`, in blocks of the length that it was trained on."""
    plan = Recipe.of("evaluate", settings or {})
    device = inference_device(plan)
    config, tokenizer = load_config(model), load_tokenizer(model)
    encoder = read_encoder(model)
    takes_the_mean = encoder is not None and encoder.pooling == "mean" and not (encoder.dense or encoder.prompt)
    objective_class = whole_text_objective(config) if takes_the_mean else objective_for(config)
    is_stock, given = family_of(config) is None, plan.read("data", CorpusSettings)
    longest = _USUAL_LENGTH if is_stock else getattr(config, "max_position_embeddings", _USUAL_LENGTH)
    corpus_settings = replace(CorpusSettings(getattr(config, "hfp_data", {}).get("max_length") or longest), **given)
    if is_stock:
        corpus_settings = corpus_settings.within(longest_input(config), insists="max_length" in given)
    corpus_settings.check_fits(config)
    corpus = corpus_settings.open(data, objective_class.corpus_class)
    network = load_model(objective_class.auto_class, model, config).to(device)
    store, _ = encode_corpus(corpus, tokenizer)
    metrics = objective_class(network, tokenizer, corpus_settings).validate(store)
    return {"metrics": metrics, "tokens": len(store)} | ({"note": objective_class.note} if objective_class.note else {})
