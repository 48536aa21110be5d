"""A model's own words: filling in a mask, and continuing a text."""

import re
from typing import Any

import torch
import transformers

from hf_pretrain.exploration.reading import Reader, require_positive
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.kinds import task_of
from hf_pretrain.text.store import start_token
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint, load_config, quiet_transformers


def _reader(model: Checkpoint, auto_class: str, refusal: str) -> Reader:
    model = as_checkpoint(model)
    config = load_config(model)
    if task_of(config) is not None:
        raise UserError(f"{model} is fine-tuned, and no longer predicts words. Give the checkpoint that it came from.")
    is_encoder = type(config) in transformers.AutoModelForMaskedLM._model_mapping  # stock BERT has a causal head too
    if type(config) not in getattr(transformers, auto_class)._model_mapping or is_encoder != ("Masked" in auto_class):
        raise UserError(f"{model} is a {config.model_type.removeprefix('hfp_')} model, which cannot {refusal}.")
    return Reader(model, auto_class)


def fill(model: Checkpoint, text: str, *, top: int = 5) -> list[list[dict[str, Any]]]:
    """For each `[MASK]` in `text`, the `top` likeliest tokens: each a `token` and its `score`, a probability."""
    require_positive(top=top)
    reader = _reader(model, "AutoModelForMaskedLM", "fill in a mask. Give a BERT")
    tokenizer = reader.tokenizer
    encoded = reader.encode(reader.segment(re.sub(r"(?i)\[mask\]", lambda _: tokenizer.mask_token, text)))
    masked = encoded["input_ids"][0] == tokenizer.mask_token_id
    if not masked.any():
        raise UserError("There is nothing to fill in. Put [MASK] in the place of a word.")
    chances = reader.run(encoded).logits[0, masked].softmax(-1)[:, : len(tokenizer)]  # [masks, vocab]
    chances[:, tokenizer.all_special_ids] = 0
    scores, ids = (part.tolist() for part in chances.topk(min(top, len(tokenizer) - len(tokenizer.all_special_ids))))
    return [
        [{"token": tokenizer.decode([i]).strip(), "score": score} for score, i in zip(*mask, strict=True)]
        for mask in zip(scores, ids, strict=True)
    ]


def generate(model: Checkpoint, prompt: str = "", *, tokens: int = 50, temperature: float = 0.8, seed: int = 0) -> str:
    """`prompt` and up to `tokens` more, each drawn from the 50 likeliest; at `temperature` 0, the likeliest."""
    require_positive(tokens=tokens)
    if not temperature >= 0:
        raise UserError(f"--temperature must be 0 or more, not {temperature}.")
    reader = _reader(model, "AutoModelForCausalLM", "continue a text. Give a GPT or an NNLM")
    tokenizer = reader.tokenizer
    ids = (
        reader.encode(reader.segment(prompt.rstrip()))["input_ids"]
        if prompt.strip()
        else torch.tensor([[start_token(tokenizer)]])
    )
    sampling = (
        {"do_sample": True, "temperature": float(temperature), "top_k": 50} if temperature else {"do_sample": False}
    )
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        torch.default_generator.manual_seed(seed)
        [written] = reader.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=max(1, min(tokens, tokenizer.model_max_length - ids.shape[1])),
            suppress_tokens=[i for i in tokenizer.all_special_ids if i != tokenizer.eos_token_id] or None,
            **sampling,
        )
    # The prompt is kept as it was typed. What decoding adds to it shows whether a space belongs between the two.
    before, after = (tokenizer.decode(part, skip_special_tokens=True) for part in (ids[0], written))
    added = after[len(before) :] if after.startswith(before) else tokenizer.decode(written[ids.shape[1] :], True)
    return (prompt.rstrip() + added).strip()
