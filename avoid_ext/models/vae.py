"""The paper's convolutional VAE (App. E.4), for any size from 8 to 256 pixels a side."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .linear import Linear
from .weights import initialise


@dataclass(frozen=True)
class Architecture:
    """The VAE's settings. `REFERENCE` has the paper's widths; the default is leaner.

    Attributes:
        widths: the encoder's channels, for one layer of stride 1 and then layers of stride 2. The
            last is repeated until the grid is at most `largest_grid` a side.
        decoder_widths: the decoder's channels at the same resolutions; `widths` by default.
        down_kernel: the kernel size of the encoder's stride-2 layers, 2 or more.
        up_kernel: that of the decoder's transposed stride-2 layers; even.
        last_kernel: that of the decoder's stride-1 layer; odd.
        components: the number of logistics in each pixel's mixture.
        largest_grid: bounds the linear layers, which grow with the last grid's area.
        logvar_range: the posterior's log-variance is clamped, so that far outliers do not overflow.
    """

    latent: int = 200
    widths: tuple[int, ...] = (16, 32, 32)
    decoder_widths: tuple[int, ...] | None = None
    down_kernel: int = 2
    up_kernel: int = 2
    last_kernel: int = 1
    components: int = 3
    largest_grid: int = 8
    logvar_range: tuple[float, float] = (-20, 10)

    def __post_init__(self) -> None:
        if self.largest_grid < 1:
            raise ValueError(f"largest_grid must be 1 or more, got {self.largest_grid}")
        if self.down_kernel < 2 or self.up_kernel % 2 or not self.last_kernel % 2:
            raise ValueError(
                f"down_kernel must be 2 or more, up_kernel even and last_kernel odd, got {self}"
            )


REFERENCE = Architecture(
    widths=(32, 64, 128), down_kernel=3, up_kernel=4, last_kernel=3, components=10
)


class VAE(nn.Module):
    """A Gaussian encoder and a decoder to the parameters of a discretized logistic mixture.

    With a `seed` of None its weights take no memory, and wait for `weights.assign`.
    """

    def __init__(
        self,
        channels: int,
        height: int,
        width: int,
        architecture: Architecture | None = None,
        *,
        seed: int | None = 0,
    ) -> None:
        super().__init__()
        if channels not in (1, 3):
            raise ValueError(f"a VAE has 1 or 3 channels, got {channels}")
        self.shape, self.seed = (channels, height, width), seed
        self.architecture = settings = architecture or Architecture()
        self.grids = [(height, width)]
        while len(self.grids) < len(settings.widths) or max(self.grids[-1]) > settings.largest_grid:
            rows, columns = self.grids[-1]
            self.grids.append(((rows + 1) // 2, (columns + 1) // 2))
        down = _extend(settings.widths, len(self.grids))
        up = _extend(settings.decoder_widths or settings.widths, len(self.grids))
        cells = self.grids[-1][0] * self.grids[-1][1]
        outputs = settings.components * (10 if channels == 3 else 3)

        with torch.device("meta"):
            self.stem = nn.Conv2d(channels, down[0], 3, padding=1)
            self.down = nn.ModuleList(
                _halving(down[stage], down[stage + 1], settings.down_kernel, grid)
                for stage, grid in enumerate(self.grids[:-1])
            )
            self.to_posterior = Linear(down[-1] * cells, 2 * settings.latent)
            self.from_latent = Linear(settings.latent, up[-1] * cells)
            self.up = nn.ModuleList(
                _doubling(up[stage], up[stage - 1], settings.up_kernel)
                for stage in range(len(up) - 1, 0, -1)
            )
            self.last = nn.Conv2d(
                up[0], up[0], settings.last_kernel, padding=settings.last_kernel // 2
            )
            self.head = nn.Conv2d(up[0], outputs, 1)
        if seed is not None:
            initialise(self, seed)
            self._spread_components()
        self.to(memory_format=torch.channels_last)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Floats in [0, 1], [B, C, H, W] -> the posterior's mean and log-variance, each [B, D]."""
        features = self.stem((2 * images - 1).to(memory_format=torch.channels_last)).relu_()
        for layer in self.down:
            features = layer(features).relu_()
        mean, logvar = self.to_posterior(features.permute(0, 2, 3, 1).flatten(1)).chunk(2, dim=1)
        return mean, logvar.clamp(*self.architecture.logvar_range)

    def decode(self, z: Tensor) -> Tensor:
        """[B, D] -> the `params` of `ops.mixture_log_prob`, channels-last."""
        features = self.from_latent(z).relu_().unflatten(1, (*self.grids[-1], -1))
        features = features.permute(0, 3, 1, 2)
        for layer, (rows, columns) in zip(self.up, self.grids[-2::-1], strict=True):
            features = layer(features).relu_()[:, :, :rows, :columns]
        params: Tensor = self.head(self.last(features).relu_())
        return params

    @torch.no_grad()
    def _spread_components(self) -> None:
        """Starts the components at different scales, which training would be slow to reach."""
        components = self.architecture.components
        by_colour = self.head.get_parameter("bias")[components:].view(self.shape[0], -1, components)
        by_colour[:, 1] = torch.linspace(-1.5, -3.0, components, device="cpu")


def _extend(widths: tuple[int, ...], length: int) -> list[int]:
    return [widths[min(stage, len(widths) - 1)] for stage in range(length)]


def _halving(inputs: int, outputs: int, kernel: int, grid: tuple[int, int]) -> nn.Conv2d:
    """Pads so that an odd side rounds up."""
    rows, columns = ((kernel - 1 + side % 2) // 2 for side in grid)
    return nn.Conv2d(inputs, outputs, kernel, stride=2, padding=(rows, columns))


def _doubling(inputs: int, outputs: int, kernel: int) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(inputs, outputs, kernel, stride=2, padding=kernel // 2 - 1)
