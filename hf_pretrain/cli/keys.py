"""A mistyped setting is refused at once. Our keys are read from our source, since importing torch takes seconds.

This knows only the keys that are valid for no command or family. The exact check comes with the run's plan.
"""

import ast
import re
from pathlib import Path

from hf_pretrain.storage import read_json
from hf_pretrain.training.recipe import Recipe, unknown_setting

_PACKAGE = Path(__file__).parents[1]
# The names of the dataclasses that each section fills, wherever in the package they are.
_CLASSES = {
    "model": r"\w*Config",
    "tokenizer": "TokenizerSettings",
    "data": "(Answer|Task|Corpus|Benchmark)Settings",
    "training": "RunArguments",
}
# The fields of transformers' TrainingArguments that a run offers. A test holds this list to the class.
_STOCK_TRAINING = (
    "activation_checkpointing activation_checkpointing_kwargs adam_beta1 adam_beta2 adam_epsilon bf16 data_seed "
    "dataloader_multiprocessing_context dataloader_num_workers dataloader_pin_memory dataloader_prefetch_factor "
    "ddp_backend ddp_broadcast_buffers ddp_bucket_cap_mb ddp_find_unused_parameters ddp_static_graph ddp_timeout "
    "debug disable_tqdm eval_delay eval_on_start eval_steps eval_strategy fp16 full_determinism "
    "gradient_accumulation_steps gradient_checkpointing gradient_checkpointing_kwargs hub_private_repo learning_rate "
    "log_level log_level_replica log_on_each_node logging_first_step logging_steps logging_strategy "
    "lr_scheduler_kwargs lr_scheduler_type max_grad_norm max_steps metric_for_best_model neftune_noise_alpha optim "
    "optim_args optim_target_modules per_device_train_batch_size project report_to run_name save_total_limit seed "
    "skip_memory_metrics tf32 torch_compile torch_compile_backend torch_compile_mode torch_empty_cache_steps "
    "trackio_bucket_id trackio_space_id trackio_static_space_id use_cpu warmup_steps weight_decay"
).split()


def refuse_unknown_keys(recipe: Recipe, checkpoint: str | None) -> None:
    """Refuse a key that nothing takes. A stock `checkpoint` has `model` keys of its own, which wait for the plan."""
    config = read_json(Path(checkpoint, "config.json")) if checkpoint else recipe.sections["model"]
    is_ours = str((config or {}).get("model_type")).startswith("hfp_") and "pooling" not in (config or {})
    for section, given in recipe.sections.items():
        if given and (is_ours or section != "model"):
            known = known_keys(section)
            for key in given:
                if key not in known and key != "model_type":
                    raise unknown_setting(f"{section}.{key}", known)


def known_keys(section: str) -> set[str]:
    """Return every key that some command or family takes in a section."""
    keys = set(_STOCK_TRAINING if section == "training" else ())
    for source in (path.read_text("utf-8") for path in _PACKAGE.rglob("*.py")):
        if re.search(rf"\nclass {_CLASSES[section]}\b", source):
            for node in ast.parse(source).body:
                if isinstance(node, ast.ClassDef) and re.fullmatch(_CLASSES[section], node.name):
                    keys |= {ast.unparse(line.target) for line in node.body if isinstance(line, ast.AnnAssign)}
    return keys
