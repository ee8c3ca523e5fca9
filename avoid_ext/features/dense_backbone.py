"""A pretrained network's patch features for a camera image, at its own aspect ratio."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from ..models.backbone import Backbone
from .base import Features
from .tiling import PatchExtractor

PATCH_DEPTHS = (0.5, 0.75)  # of a transformer's layers: later ones have lost the fine detail
STAGE_STRIDE = 16  # pixels, of the stage that gives a convolutional network's patches


class DenseBackboneFeatures(PatchExtractor, type_name="dense_backbone_features"):
    """Layers after the last that is used are not run.

    - patches [B, rows, columns, P]: the sum of the unit vectors from `patch_layers`.
    - embedding [B, E]: the class token beside the mean patch, summed over `embedding_layers`.

    A convolutional network's layers are its stages. Its patches are set side by side, and its
    embedding is their mean.
    """

    provides = ("embedding", "patches")
    backbone: Backbone
    patch_layers: tuple[int, ...]
    embedding_layers: tuple[int, ...]

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        self.backbone.keep_only(*self.patch_layers, *self.embedding_layers)

    @classmethod
    def of(cls, backbone: Backbone, zoom: float, exposure: float | None, varied: bool) -> Self:
        """Images of `varied` things differ in what they show, which the last layer tells best."""
        _, hidden = backbone(backbone.black.new_zeros(1, 3, backbone.side, backbone.side))
        last, stride = len(hidden) - 1, backbone.patch_size or STAGE_STRIDE
        if hidden[-1].dim() == 4:
            fine = [at for at, x in enumerate(hidden) if x.shape[3] * stride >= backbone.side]
            layers = tuple(fine[-2:])
        else:
            layers = tuple(max(1, round(depth * last)) for depth in PATCH_DEPTHS)
        return cls(
            size=None,
            stride=stride,
            zoom=zoom,
            exposure=exposure,
            backbone=backbone,
            patch_layers=layers,
            embedding_layers=(last,) if varied else layers,
        )

    def features_of(self, levels: Tensor) -> Features:
        grid = levels.shape[2] // self.stride, levels.shape[3] // self.stride
        _, hidden = self.backbone(levels)
        if hidden[-1].dim() == 4:
            maps = [functional.adaptive_avg_pool2d(x.float(), grid) for x in hidden]
            patches = torch.cat([functional.normalize(maps[at]) for at in self.patch_layers], 1)
            means = [functional.normalize(maps[at].mean((2, 3))) for at in self.embedding_layers]
            return {"embedding": torch.cat(means, 1), "patches": patches.permute(0, 2, 3, 1)}
        layers = {*self.patch_layers, *self.embedding_layers}
        units = {at: functional.normalize(hidden[at].float(), dim=2) for at in layers}
        local, whole = (
            torch.stack([units[at] for at in chosen]).sum(0)
            for chosen in (self.patch_layers, self.embedding_layers)
        )
        count = grid[0] * grid[1]  # the patches come last, after any class token and registers
        summaries = [whole[:, 0]] if whole.shape[1] > count else []
        embedding = torch.cat([*summaries, whole[:, -count:].mean(1)], dim=1)
        return {"embedding": embedding, "patches": local[:, -count:].unflatten(1, grid)}
