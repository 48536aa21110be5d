"""A model's own words: filling in a mask, and continuing a text."""

import re
from typing import TypedDict

import torch
import transformers

from hf_pretrain.encoding.kinds import task_of
from hf_pretrain.exploration.reading import ExploredModel
from hf_pretrain.messages import UserError, require_count
from hf_pretrain.text.store import start_token
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint, load_config, quiet_transformers

_TOP_K = 50


class Filler(TypedDict):
    token: str
    score: float  # a probability


def _open(model: Checkpoint, auto_class: str, refusal: str) -> ExploredModel:
    model = as_checkpoint(model)
    config = load_config(model)
    if task_of(config) is not None:
        raise UserError(f"{model} is fine-tuned, and no longer predicts words. Give the checkpoint that it came from.")
    is_encoder = type(config) in transformers.AutoModelForMaskedLM._model_mapping  # stock BERT has a causal head too
    has_head = type(config) in getattr(transformers, auto_class)._model_mapping
    needs_encoder = auto_class == "AutoModelForMaskedLM"
    if not has_head or is_encoder != needs_encoder:
        raise UserError(f"{model} is a {config.model_type.removeprefix('hfp_')} model, which cannot {refusal}.")
    return ExploredModel(model, auto_class)


def fill(model: Checkpoint, text: str, *, top: int = 5) -> list[list[Filler]]:
    """Return the likeliest tokens for each mask in a text, each with its probability.

    Args:
        model: A pre-trained BERT.
        text: Has `[MASK]` in the place of one word or more.
        top: How many tokens to return for each.
    """
    require_count("--top", top)
    explored = _open(model, "AutoModelForMaskedLM", "fill in a mask. Give a BERT")
    tokenizer = explored.tokenizer
    text = re.sub(r"(?i)\[mask\]", lambda _: tokenizer.mask_token, text)
    encoded = explored.encode(explored.segment(text))
    masked = encoded["input_ids"][0] == tokenizer.mask_token_id
    if not masked.any():
        raise UserError("There is nothing to fill in. Put [MASK] in the place of a word.")
    probabilities = explored.run(encoded)["logits"][0, masked].softmax(-1)[:, : len(tokenizer)]  # [masks, vocab]
    probabilities[:, tokenizer.all_special_ids] = 0
    top = min(top, len(tokenizer) - len(tokenizer.all_special_ids))
    scores, ids = probabilities.topk(top)  # [masks, top]
    results = []
    for mask_scores, mask_ids in zip(scores.tolist(), ids.tolist(), strict=True):
        tokens = [tokenizer.decode([i]).strip() for i in mask_ids]
        results.append([Filler(token=token, score=score) for token, score in zip(tokens, mask_scores, strict=True)])
    return results


def generate(model: Checkpoint, prompt: str = "", *, tokens: int = 50, temperature: float = 0.8, seed: int = 0) -> str:
    """Return a prompt with its continuation, each token of which is drawn from the 50 likeliest.

    Args:
        model: A pre-trained GPT or NNLM.
        prompt: The text to go on from, which may be empty.
        tokens: The most to add.
        temperature: Higher gives more variety, and 0 always takes the likeliest token.
        seed: Of the draws.
    """
    require_count("--tokens", tokens)
    if not temperature >= 0:
        raise UserError(f"--temperature must be 0 or more, not {temperature}.")
    explored = _open(model, "AutoModelForCausalLM", "continue a text. Give a GPT or an NNLM")
    tokenizer = explored.tokenizer
    if prompt.strip():
        ids = explored.encode(explored.segment(prompt.rstrip()))["input_ids"]
    else:
        ids = torch.tensor([[start_token(tokenizer)]])
    sampling: dict[str, float] = {"do_sample": False}
    if temperature > 0:
        sampling = {"do_sample": True, "temperature": float(temperature), "top_k": _TOP_K}
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        torch.default_generator.manual_seed(seed)
        [written] = explored.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=max(1, min(tokens, tokenizer.model_max_length - ids.shape[1])),
            suppress_tokens=[i for i in tokenizer.all_special_ids if i != tokenizer.eos_token_id] or None,
            **sampling,
        )
    # The prompt is kept as it was typed. What decoding adds to it shows whether a space belongs between the two.
    before = tokenizer.decode(ids[0], skip_special_tokens=True)
    after = tokenizer.decode(written, skip_special_tokens=True)
    if after.startswith(before):
        added = after.removeprefix(before)
    else:
        added = tokenizer.decode(written[ids.shape[1] :], skip_special_tokens=True)
    return (prompt.rstrip() + added).strip()
