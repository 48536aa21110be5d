"""`load`, and readying any model for one call. Only a checkpoint waits for torch and transformers."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.inference.exported import LoadedExport, export_at
from hf_pretrain.messages import UserError
from hf_pretrain.training.recipe import Settings, checked_settings

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

    from hf_pretrain.inference.loaded import LoadedModel
    from hf_pretrain.training.checkpoint import Checkpoint

Model: TypeAlias = "Checkpoint | LoadedModel | LoadedExport | PreTrainedModel"


def load(
    checkpoint: "Checkpoint", *, int8: bool = False, settings: Settings | None = None
) -> "LoadedModel | LoadedExport":
    """Load any checkpoint or ONNX export that `predict` takes, to be called with texts.

    Args:
        checkpoint: A folder or a Hub id.
        int8: Whether to round the large layers to 8 bits, which trades a little accuracy for speed.
        settings: `data.*`, `training.use_cpu` and `training.threads`, as `{"section.key": value}`.
    """
    if (folder := export_at(checkpoint)) is None:
        with _not_collecting():
            from hf_pretrain.inference.loaded import load_checkpoint

        return load_checkpoint(checkpoint, int8, checked_settings(settings))
    if int8:
        raise UserError("An export is rounded when it is written. Leave out int8, or give it to `export`.")
    return LoadedExport(folder, checked_settings(settings))


def predictor_of(
    model: Model,
    settings: Settings | None = None,
    on_cpu: bool = False,
    tokenizer: "PreTrainedTokenizerFast | None" = None,
) -> Predictor[Any]:
    """Ready any model for one call, under further settings. One that is loaded here runs on our number of threads."""
    settings = checked_settings(settings)
    if isinstance(model, LoadedExport) and not settings and tokenizer is None:
        return model._predictor
    if (folder := export_at(model)) and tokenizer is None:
        return LoadedExport(folder, getattr(model, "_settings", {}) | settings)._predictor
    with _not_collecting():
        from hf_pretrain.inference.loaded import torch_predictor_of

    return torch_predictor_of(model, settings, on_cpu, tokenizer)


@contextmanager
def _not_collecting() -> Iterator[None]:
    """Pause the collector. Visiting the objects of torch and transformers as they come is a fifth of their import."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
