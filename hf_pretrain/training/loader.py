"""The `DataLoader` that makes a run's batches, in workers if there are any, and puts them on the device."""

import signal
import sys
from operator import itemgetter

from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader

from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import Batches

_SECONDS_TO_SAVE = 600  # how long a worker outlives SIGTERM


def build_loader(batches: Batches, arguments: RunArguments) -> DataLoader:
    loader = DataLoader(
        batches,
        collate_fn=itemgetter(0),  # an item is a whole batch
        num_workers=arguments.dataloader_num_workers,
        pin_memory=arguments.dataloader_pin_memory,
        prefetch_factor=arguments.dataloader_prefetch_factor,
        multiprocessing_context=_start_method(arguments),
        worker_init_fn=_outlast_the_signal,
    )
    return prepare_data_loader(
        loader,
        arguments.device,
        num_processes=1,  # the batches are this process's already
        process_index=0,
        put_on_device=True,
        non_blocking=arguments.dataloader_pin_memory,
    )


def _start_method(arguments: RunArguments) -> str | None:
    if not arguments.dataloader_num_workers:
        return None
    if arguments.dataloader_multiprocessing_context:
        return arguments.dataloader_multiprocessing_context
    return "fork" if sys.platform == "linux" else None


def _outlast_the_signal(worker: int) -> None:
    """A scheduler signals every process of a job, and a loader that died first would keep the run from saving."""
    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_SECONDS_TO_SAVE))
