"""Moved to runtime/."""

from hf_pretrain.runtime.chinese import *  # noqa: F403
