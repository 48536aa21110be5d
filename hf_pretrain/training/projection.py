"""One model's vectors at another's width."""

from collections.abc import Callable

import numpy as np


def principal_components(sample: np.ndarray, width: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return the projection that keeps the most of `sample` [count, its width]. Columns beyond its own are 0."""
    mean = sample.mean(0)
    _, directions = np.linalg.eigh(np.cov(sample - mean, rowvar=False, bias=True))
    basis = np.zeros((len(mean), width), np.float32)
    basis[:, : len(mean)] = directions[:, ::-1][:, :width]
    return lambda vectors: (vectors - mean) @ basis
