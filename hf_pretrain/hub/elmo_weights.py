"""AllenNLP's ELMo: an HDF5 file of TensorFlow's weights, with its options in a JSON file beside it."""

import json
from collections.abc import Callable
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.file import File
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.characters import HfpElmoTokenizer
from hf_pretrain.models.elmo import HfpElmoConfig, HfpElmoModel
from hf_pretrain.pretraining.elmo import BothDirections
from hf_pretrain.training.checkpoint import build_config
from hf_pretrain.training.requirements import require_extra

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SPECIAL_TOKENS = {
    "pad_token": "[PAD]",
    "unk_token": "<UNK>",
    "cls_token": "<S>",
    "sep_token": "</S>",
    "mask_token": "[MASK]",
}


def read_elmo(path: Path, encoding: str | None, split_punctuation: bool) -> tuple[HfpElmoModel, HfpElmoTokenizer]:
    require_extra("elmo", "h5py")
    import h5py

    # The published pairs are named `..._weights.hdf5` and `..._options.json`.
    twin = path.with_name(path.stem.replace("weights", "options") + ".json")
    found = [twin] if twin.is_file() else sorted(path.parent.glob("*options*.json"))
    if len(found) != 1:
        raise UserError(f"{path} needs its own options file beside it. Put that there as {twin.name}.")
    [options] = found
    config = _config(options)
    # The model reads any word without a list. One gives it words to export, and to predict in more pre-training.
    words = []
    if len(lists := list(path.parent.glob("vocab*.txt"))) == 1:
        log.info(f"Taking the vocabulary from {lists[0]}.")
        words = [line.split()[0] for line in TextFile(File(lists[0], str(lists[0])), encoding).lines() if line.strip()]
    tokenizer = _tokenizer(words, config, split_punctuation)
    config.vocab_size = len(tokenizer)
    config.pad_token_id = tokenizer.pad_token_id
    config.bos_token_id = tokenizer.cls_token_id
    config.eos_token_id = tokenizer.sep_token_id
    model = HfpElmoModel(config)
    unread: set[str] = set()
    try:
        with h5py.File(path, "r") as file:
            file.visititems(lambda name, item: unread.add(name) if isinstance(item, h5py.Dataset) else None)

            def read(name: str) -> Tensor:
                unread.discard(name)
                return torch.from_numpy(file[name][...])

            model.load_state_dict(_speller_weights(read, config) | _lstm_weights(read, config))
    except OSError as error:
        raise UserError(f"Cannot read {path}: it is damaged or incomplete ({error}).") from None
    except (KeyError, RuntimeError):
        raise UserError(
            f"{path} lacks the ELMo weights that {options.name} describes. Use the matching pair."
        ) from None
    if left := sorted(name for name in unread if name.startswith(("CNN", "RNN"))):
        raise UserError(f"{path} has {left[0]}, which {options.name} does not describe. Use the matching pair.")
    return model, tokenizer


def _config(path: Path) -> HfpElmoConfig:
    try:
        options = json.loads(path.read_bytes())
        lstm, cnn = options["lstm"], options["char_cnn"]
        activation = cnn["activation"]
        fields = {
            "hidden_size": 2 * lstm["projection_dim"],
            "num_hidden_layers": lstm["n_layers"],
            "cell_size": lstm["dim"],
            "cell_clip": lstm.get("cell_clip"),
            "projection_clip": lstm.get("proj_clip"),
            "skip_connections": lstm["use_skip_connections"],
            "token_input": "characters",
            "max_characters": cnn["max_characters_per_token"],
            "character_size": cnn["embedding"]["dim"],
            "filters": cnn["filters"],
            "highway_layers": cnn["n_highway"],
        }
    except KeyError as error:
        raise UserError(f"{path} has no {error}. Give the options of an ELMo that reads characters.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is not ELMo's options in JSON: {error}.") from None
    if activation != "relu":
        raise UserError(f"{path} asks for {activation} after the convolutions, and our ELMo has only relu.")
    return build_config(HfpElmoConfig, fields)


def _speller_weights(read: Callable[[str], Tensor], config: HfpElmoConfig) -> dict[str, Tensor]:
    layers = {"projection": ("CNN_proj/W_proj", "CNN_proj/b_proj")}
    for i in range(len(config.filters or [])):
        layers[f"convolutions.{i}"] = f"CNN/W_cnn_{i}", f"CNN/b_cnn_{i}"
    for i in range(config.highway_layers):  # what they call the carry gate opens the transformed branch
        layers[f"highways.{i}.gate"] = f"CNN_high_{i}/W_carry", f"CNN_high_{i}/b_carry"
        layers[f"highways.{i}.transform"] = f"CNN_high_{i}/W_transform", f"CNN_high_{i}/b_transform"
    weights = {"speller.characters.weight": read("char_embed")}
    for layer, (matrix, bias) in layers.items():
        values = read(matrix)  # [in, out], or a convolution's [1, width, in, out]
        weights[f"speller.{layer}.weight"] = values.T if values.dim() == 2 else values[0].permute(2, 1, 0)
        weights[f"speller.{layer}.bias"] = read(bias)
    return weights


def _lstm_weights(read: Callable[[str], Tensor], config: HfpElmoConfig) -> dict[str, Tensor]:
    def in_torch_order(gates: Tensor, forget_bias: float = 0) -> Tensor:
        input_gate, candidate, forget_gate, output_gate = gates.chunk(4)
        return torch.cat([input_gate, forget_gate + forget_bias, candidate, output_gate])

    weights: dict[str, Tensor] = {}
    for direction, stack in enumerate(("forward_layers", "backward_layers")):
        for depth in range(config.num_hidden_layers):
            cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{depth}/LSTMCell"
            from_input, from_state = in_torch_order(read(f"{cell}/W_0").T).chunk(2, dim=1)
            bias = in_torch_order(read(f"{cell}/B"), forget_bias=1)  # TensorFlow adds this 1 as it runs
            layer = {
                "weight_ih": from_input,
                "weight_hh": from_state,
                "weight_hr": read(f"{cell}/W_P_0").T,
                "bias_ih": bias,
                "bias_hh": torch.zeros_like(bias),
            }
            weights |= {f"{stack}.{depth}.{name}_l0": values for name, values in layer.items()}
    return weights


def _tokenizer(words: list[str], config: HfpElmoConfig, split_punctuation: bool) -> HfpElmoTokenizer:
    tokens = dict.fromkeys([*_SPECIAL_TOKENS.values(), *words])
    backend = Tokenizer(models.WordLevel({token: i for i, token in enumerate(tokens)}, _SPECIAL_TOKENS["unk_token"]))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer() if split_punctuation else pre_tokenizers.WhitespaceSplit()
    spans = [[len(_SPECIAL_TOKENS), len(tokens)]]
    bare = PreTrainedTokenizerFast(tokenizer_object=backend, whole_words=spans, **_SPECIAL_TOKENS)
    return BothDirections.adapt_tokenizer(bare, config)
