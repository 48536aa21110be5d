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
    start_method = arguments.dataloader_multiprocessing_context or ("fork" if sys.platform == "linux" else None)
    loader = DataLoader(
        batches,
        collate_fn=itemgetter(0),  # an item is a whole batch
        num_workers=arguments.dataloader_num_workers,
        pin_memory=arguments.dataloader_pin_memory,
        prefetch_factor=arguments.dataloader_prefetch_factor,
        multiprocessing_context=start_method if arguments.dataloader_num_workers else None,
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


def _outlast_the_signal(worker: int) -> None:
    """Let a worker outlive the signal that a scheduler sends to a whole job, or the run could not save."""
    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_SECONDS_TO_SAVE))
