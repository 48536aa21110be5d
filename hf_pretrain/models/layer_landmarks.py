"""A non-linear term for a sentence encoder's classes: how near a text lies to each of some landmarks.

    u      = unit(x - centre), for the text's vector x
    logits = V u + sum_j W_j exp(2 (u . l_j - 1))

This is kernel regression in Nyström's form. A landmark l_j is the direction of a class's name, or the mean one of
several texts. It is never one text's own.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init

_SHARPNESS = 2.0


def nearness(directions: Tensor, landmarks: Tensor) -> Tensor:
    """Return the kernel [texts, landmarks] between vectors of unit length."""
    return torch.exp(_SHARPNESS * (directions @ landmarks.T - 1))


class LandmarkPath(nn.Module):
    """Its weights are solved for, and training leaves them alone."""

    center: Tensor
    landmarks: Tensor
    weights: Tensor

    def __init__(self, width: int, landmarks: int, labels: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.empty(width))
        self.register_buffer("landmarks", torch.empty(landmarks, width))
        self.register_buffer("weights", torch.empty(width + landmarks, labels))

    def reset_parameters(self) -> None:
        for tensor in self.buffers():
            init.zeros_(tensor)

    def features(self, vectors: Tensor) -> Tensor:
        """[batch, width] -> [batch, width + landmarks]."""
        directions = F.normalize(vectors.to(self.center.dtype) - self.center, dim=-1)
        return torch.cat([directions, nearness(directions, self.landmarks)], dim=1)

    def forward(self, vectors: Tensor) -> Tensor:
        """[batch, width] -> [batch, labels]. The terms nearly cancel, which half precision could not follow."""
        with torch.autocast(vectors.device.type, enabled=False):
            return self.features(vectors) @ self.weights
