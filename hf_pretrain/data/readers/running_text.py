"""Moved to runtime/."""

from hf_pretrain.runtime.words import *  # noqa: F403
