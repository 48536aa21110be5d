"""NNLM predicts the next token."""

from hf_pretrain.pretraining.language_model import NextToken

OBJECTIVE = NextToken
