"""How much of the machine a training step uses: its FLOP/s over those of a large matrix product in the same run.

    python benchmarks/step_share.py --data train-00.txt.gz

The time is all of a step: data, the optimiser and Trainer. The FLOPs are only those of the model's matrix products,
forward and backward, so a sampled softmax counts for its sample. The product has the precision of the run.
"""

import tempfile
from pathlib import Path

import torch
import yaml
from measuring import parser_for, print_row
from transformers import AutoModelForPreTraining

import hf_pretrain
from hf_pretrain.cli import process
from hf_pretrain.pretraining.sizing import product_speed
from hf_pretrain.training.hardware import configured


def flops_a_token(folder: Path) -> float:
    model = AutoModelForPreTraining.from_pretrained(folder)
    config, length = model.config, yaml.safe_load((folder / "recipe.yaml").read_text())["data"]["max_length"]

    def weights(module: torch.nn.Module) -> int:
        layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear | torch.nn.LSTM)]
        return sum(weight.numel() for layer in layers for weight in layer.parameters() if weight.dim() == 2)

    outputs = config.sampled_softmax if 0 < config.sampled_softmax <= config.vocab_size // 2 else config.vocab_size
    head = outputs * model.lm_head.in_features + weights(getattr(model, "lm_transform", torch.nn.Identity()))
    predictions = {"hfp_elmo": 2, "hfp_bert": getattr(config, "mask_rate", 0)}.get(config.model_type, 1)
    keys = {"hfp_bert": length, "hfp_gpt": length / 2}.get(config.model_type, 0)
    attention = keys and 2 * keys * config.hidden_size * config.num_hidden_layers
    skipped = 0
    if config.model_type == "hfp_bert" and not config.next_sentence:  # the last feed-forward layer sees only the masks
        skipped = (1 - predictions) * 2 * config.hidden_size * config.intermediate_size
    return 6 * (weights(model.backbone) - skipped + attention + predictions * head)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--recipes", nargs="+", default=["nnlm", "elmo", "bert", "gpt"])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE")
    arguments = parser.parse_args()
    settings = {"training.threads": arguments.threads} | dict(setting.split("=", 1) for setting in arguments.set)
    print_row("recipe", "precision", "tokens/s", "GFLOP/s", "the product's", "share")
    for recipe in arguments.recipes:
        with tempfile.TemporaryDirectory() as folder:
            for steps in (3, arguments.steps):  # the first run warms up
                timed = settings | {"training.max_steps": steps}
                results = hf_pretrain.pretrain(recipe, arguments.data, folder, settings=timed, overwrite=True)
            rate, hardware = results["tokens"] / results["seconds"], results["hardware"]
            speed = rate * flops_a_token(Path(folder))
        device = torch.device(hardware["device"] if hardware["device"] in ("cpu", "mps") else "cuda")
        with configured(hardware["threads"]):
            peak = product_speed(device, half=hardware["precision"] != "float32")
        print_row(recipe, hardware["precision"], rate, speed / 1e9, peak / 1e9, f"{speed / peak:.0%}")


if __name__ == "__main__":
    process.set_up()  # as the command line does
    main()
