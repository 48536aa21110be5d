"""Moved to runtime/."""

from hf_pretrain.runtime.inputs import *  # noqa: F403
from hf_pretrain.runtime.rows import chunks_of as chunks_of
