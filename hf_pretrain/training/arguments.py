"""The `training` section of a recipe: `TrainingArguments`, a few fields of ours, and defaults that suit the machine."""

import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments
from transformers.trainer_utils import SaveStrategy

from hf_pretrain.messages import UserError
from hf_pretrain.runtime.cores import default_threads, usable_cores
from hf_pretrain.training import hardware, processes
from hf_pretrain.training.card_metadata import require_valid_metadata
from hf_pretrain.training.recipe import Recipe, Section, Settings, checked_settings
from hf_pretrain.training.requirements import require_packages

# Fields of TrainingArguments that our runs decide or do without. Accepting them would be ignoring them silently.
_NOT_OFFERED = frozenset(
    "output_dir resume_from_checkpoint remove_unused_columns label_names train_sampling_strategy length_column_name "
    "dataloader_drop_last auto_find_batch_size load_best_model_at_end greater_is_better prediction_loss_only do_train "
    "do_eval do_predict batch_eval_metrics include_for_metrics include_num_input_tokens_seen logging_nan_inf_filter "
    "save_only_model hub_token push_to_hub use_cache ignore_data_skip average_tokens_across_devices save_on_each_node "
    "dataloader_persistent_workers dataloader_in_order accelerator_config fsdp fsdp_config deepspeed "
    "parallelism_config enable_jit_checkpoint per_device_eval_batch_size label_smoothing_factor local_rank "
    "hub_always_push hub_model_id hub_revision hub_strategy eval_accumulation_steps eval_do_concat_batches "
    "eval_use_gather_object bf16_full_eval fp16_full_eval restore_callback_states_from_checkpoint "
    "use_liger_kernel liger_kernel_config".split()
)
# Always written to recipe.yaml, beside whatever else was set.
_RECORDED = (
    "per_device_train_batch_size gradient_accumulation_steps num_train_epochs max_steps max_minutes learning_rate "
    "embedding_learning_rate head_learning_rate muon_learning_rate lr_scheduler_type warmup_steps optim "
    "weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm freeze_backbone fit_head kernels bf16 fp16 "
    "seed threads"
).split()
_MOST = 10**12  # steps or epochs, far beyond any run
_RANGES: list[tuple[str, Callable[[float], bool], str]] = [
    (
        "per_device_train_batch_size gradient_accumulation_steps num_train_epochs max_minutes save_minutes threads "
        "muon_learning_rate adam_epsilon dataloader_prefetch_factor ddp_timeout",
        lambda value: value > 0,
        "must be above 0",
    ),
    (
        "learning_rate embedding_learning_rate head_learning_rate weight_decay warmup_steps max_grad_norm save_steps "
        "logging_steps eval_steps save_total_limit dataloader_num_workers",
        lambda value: 0 <= value < math.inf,
        "cannot be negative, and must be finite",
    ),
    ("adam_beta1 adam_beta2", lambda value: 0 <= value < 1, "must be at least 0 and below 1"),
    ("seed data_seed", lambda value: 0 <= value < 2**32, "must be from 0 to 4294967295"),
    ("threads dataloader_num_workers", lambda value: value <= 1024, "can be at most 1,024"),
    (
        "max_steps num_train_epochs warmup_steps per_device_train_batch_size gradient_accumulation_steps",
        lambda value: value <= _MOST,
        f"can be at most {_MOST:.0e}",
    ),
]
HARDWARE = ("training.use_cpu", "training.threads")  # these apply to a trained model too
# What a command that makes several runs passes on to each.
FOR_EVERY_STAGE = (
    *HARDWARE,
    "training.bf16",
    "training.fp16",
    "training.seed",
    "training.disable_tqdm",
    "data.encoding",
    "tokenizer.segmenter",
)


@dataclass
class RunArguments(TrainingArguments):
    max_minutes: float | None = None
    threads: int | None = None
    freeze_backbone: bool = False
    fit_head: bool = False  # start a new head from a convex fit on the frozen backbone
    calibrate: bool = False  # scale a task's logits at the end, so that its scores hold on the validation rows
    embedding_learning_rate: float | None = None  # for the tables; None for learning_rate
    head_learning_rate: float | None = None  # for all outside the backbone; None for learning_rate
    muon_learning_rate: float | None = None  # if set, Muon trains the backbone's matrices at this rate
    kernels: bool = False  # train word2vec or GloVe on the numba kernels, not through autograd
    initial_vectors: str | None = None  # what a new table starts from: "word2vec", a checkpoint or a file of vectors
    license: str | None = None  # for the card, as the Hub names it: mit, apache-2.0
    language: str | None = None  # for the card, as in ISO 639; None to tell English and Chinese from the text
    save_minutes: float = 10
    # None: as long as max_minutes allows, or three epochs without it.
    num_train_epochs: float | None = None
    save_steps: float = 0
    save_strategy: SaveStrategy | str = "no"  # runs save by the clock and by save_steps, whatever this adds
    saves_each_best: bool = field(default=False, init=False)  # stands for save_strategy="best"

    def __post_init__(self) -> None:
        if self.save_strategy == "best":  # on which Trainer would write a checkpoint itself, asking no callback
            if self.metric_for_best_model is None:
                raise ValueError("save_strategy=best needs metric_for_best_model")
            self.saves_each_best = True
            self.save_strategy = "no"
        super().__post_init__()

    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)  # more than one would mean DataParallel

    @property
    def precision(self) -> str:
        if self.kernels:
            return "float32"
        return {"bf16": "bfloat16", "fp16": "float16"}.get(self.mixed_precision, "float32")


def read_training(recipe: Recipe) -> Section:
    values = recipe.read("training", RunArguments, _NOT_OFFERED)
    for names, is_allowed, wording in _RANGES:
        for name in names.split():
            if values.get(name) is not None and not is_allowed(values[name]):
                raise UserError(f"training.{name} {wording}, not {values[name]}.")
    require_packages(values)
    require_valid_metadata(values.get("license"), values.get("language"))
    if values.get("max_steps") == 0:
        raise UserError("training.max_steps must be above 0, or -1 to go by epochs or minutes.")
    return values


def join_processes(values: Mapping[str, Any]) -> None:
    _, on_cpu = hardware.placement(values.get("use_cpu"))
    with hardware.restoring():  # Accelerate may set the threads
        processes.join(on_cpu, values.get("ddp_backend"), values.get("ddp_timeout", RunArguments.ddp_timeout))


def thread_count(values: Mapping[str, Any]) -> int:
    """Return the number of threads that the values of a `training` section ask for."""
    if values.get("threads"):
        return values["threads"]
    on_gpu, _ = hardware.placement(values.get("use_cpu"))
    local_processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if on_gpu and local_processes > 1:
        # A launcher sets OMP_NUM_THREADS to 1, which would leave a GPU with no cores to make its batches.
        return max(1, usable_cores() // local_processes)
    return default_threads()


def build_arguments(values: Mapping[str, Any], output: Path) -> RunArguments:
    on_gpu, on_cpu = hardware.placement(values.get("use_cpu"))
    threads = thread_count(values)
    defaults: Section = {
        **_default_precision(values, on_gpu, on_cpu),
        "use_cpu": on_cpu,
        "threads": threads,
        "dataloader_pin_memory": on_gpu,
        # Other systems start a worker by running the user's script again, which few scripts are ready for.
        "dataloader_num_workers": min(4, threads // 4) if on_gpu and sys.platform == "linux" else 0,
        "save_total_limit": None if values.get("save_steps") else 2,
        "logging_steps": 10,
        "disable_tqdm": False,
        "logging_nan_inf_filter": False,
        "remove_unused_columns": False,
    }
    fields = defaults | dict(values)
    until_the_clock = fields.get("max_minutes") is not None and fields.get("max_steps", -1) < 0
    if fields.get("num_train_epochs") is None and not until_the_clock:
        fields["num_train_epochs"] = 3.0  # max_steps overrides it, but Trainer then needs a number
    try:
        with hardware.restoring():  # TrainingArguments may switch TF32 on, and Accelerate set the threads
            return RunArguments(output_dir=str(output), **fields)
    except ValueError as error:
        raise UserError(f"The training settings do not fit together: {error}") from None


def _default_precision(values: Mapping[str, Any], on_gpu: bool, on_cpu: bool) -> dict[str, bool]:
    """Choose a launcher's precision, or else the device's own half precision. `bf16=false` alone is float32."""
    if values.get("kernels") or values.get("fp16") or "bf16" in values:
        return {}
    if (asked := os.environ.get("ACCELERATE_MIXED_PRECISION")) in ("bf16", "fp16"):
        return {asked: True}
    if on_gpu:
        return {"bf16": True} if hardware.gpu_has_bf16() else {"fp16": True}
    return {"bf16": on_cpu and hardware.cpu_has_bf16()}


def resolved_training(arguments: RunArguments, values: Mapping[str, Any]) -> Section:
    recorded = {name: getattr(arguments, name) for name in _RECORDED}
    plain = {name: value.value if isinstance(value, Enum) else value for name, value in recorded.items()}
    return plain | {name: value for name, value in values.items() if name not in plain and name not in _NOT_OFFERED}


def hardware_settings(settings: Settings) -> dict[str, object]:
    return {key: settings[key] for key in HARDWARE if key in settings}


def inference_threads(settings: Settings | None) -> int:
    """Return the number of threads to run a trained model on. Settings other than the hardware's are passed over."""
    return thread_count(read_training(Recipe.of("inference", hardware_settings(checked_settings(settings)))))


def inference_device(recipe: Recipe) -> torch.device:
    """Choose where to run a trained model, and refuse any setting but those of `data` and of the hardware."""
    because = "a trained model takes data.*, training.use_cpu and training.threads only"
    recipe.refuse("model", "tokenizer", "training", because=because, but=HARDWARE)
    if read_training(recipe).get("use_cpu"):
        return torch.device("cpu")
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
