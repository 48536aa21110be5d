"""Products of a sparse matrix with a dense one, and ridge regression by them."""

import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor


def times(matrix: sparse.csr_matrix, dense: Tensor) -> Tensor:
    """Multiply by torch's bag of embeddings, which unlike SciPy uses wide registers."""
    columns, starts, values = map(torch.from_numpy, (matrix.indices, matrix.indptr, matrix.data))
    return F.embedding_bag(columns, dense, starts, mode="sum", per_sample_weights=values, include_last_offset=True)


def ridge(inputs: sparse.csr_matrix, targets: Tensor, iterations: int) -> Tensor:
    """Regress with a penalty of 1, by conjugate gradients from zero. scikit-learn would take one column at a time."""
    transposed = inputs.T.tocsr()
    residual = times(transposed, targets)
    weights, direction, size = torch.zeros_like(residual), residual.clone(), residual.square().sum(0)
    for _ in range(iterations):
        product = times(transposed, times(inputs, direction)).add_(direction)
        step = size / ((direction * product).sum(0) + 1e-20)
        weights.addcmul_(direction, step)
        residual.addcmul_(product, -step)
        size, last = residual.square().sum(0), size
        direction.mul_(size / (last + 1e-20)).add_(residual)
    return weights
