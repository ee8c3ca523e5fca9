"""The paper's convolutional VAE (App. E.4), for any size from 8 to 256 pixels a side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import log

import torch
from torch import Tensor, nn

import avoid_kernels as kernels
from avoid_kernels import reference

from ..runtime.options import LIKELIHOODS, check_choice
from .weights import initialise

# A logistic this wide gives the bins of 0 and 255 the masses sigmoid(-+ mean / width), to 1e-6. So
# the mixture's kernels serve Bernoulli pixels too.
BERNOULLI_WIDTH = 2.0**20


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
        likelihood: "logistic", or "bernoulli" for pixels that are binarised: at random in
            training, and for a score by one fixed draw of thresholds, so that it repeats.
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
    likelihood: str = "logistic"

    def __post_init__(self) -> None:
        check_choice("likelihood", self.likelihood, LIKELIHOODS)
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

    `encode` and `decode` are plain torch on floats. The other methods take uint8 images through
    the fused kernels.

    Attributes:
        reduced: the inner layers multiply in bfloat16.
        thresholds: [C, H, W], above which a Bernoulli pixel is white; None for the logistic.
    """

    reduced: bool = False
    thresholds: Tensor | None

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
        binary = settings.likelihood == "bernoulli"
        outputs = channels if binary else settings.components * (10 if channels == 3 else 3)

        with torch.device("meta"):
            self.stem = nn.Conv2d(channels, down[0], 3, padding=1)
            self.down = nn.ModuleList(
                _halving(down[stage], down[stage + 1], settings.down_kernel, grid)
                for stage, grid in enumerate(self.grids[:-1])
            )
            self.to_posterior = nn.Linear(down[-1] * cells, 2 * settings.latent)
            self.from_latent = nn.Linear(settings.latent, up[-1] * cells)
            self.up = nn.ModuleList(
                _doubling(up[stage], up[stage - 1], settings.up_kernel)
                for stage in range(len(up) - 1, 0, -1)
            )
            self.last = nn.Conv2d(
                up[0], up[0], settings.last_kernel, padding=settings.last_kernel // 2
            )
            self.head = nn.Conv2d(up[0], outputs, 1)
            self.register_buffer("thresholds", torch.empty(self.shape) if binary else None)
        if seed is not None:
            initialise(self, seed)
            if binary:
                self.thresholds = draw_thresholds(self.shape, torch.Generator().manual_seed(seed))
            else:
                self._spread_components()
        self.to(memory_format=torch.channels_last)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Floats in [0, 1], [B, C, H, W] -> the posterior's mean and log-variance, each [B, D]."""
        if self.thresholds is not None:
            images = (255 * images > self.thresholds).to(images.dtype)
        features = reference.encoder_layers(images, self._encoder(), reduced=self.reduced)
        return self._split(self._to_posterior(reference.linear, features))

    def decode(self, z: Tensor) -> Tensor:
        """[B, D] -> the `params` of `ops.mixture_log_prob`, channels-last."""
        features = self._from_latent(reference.linear, z)
        return reference.decoder_layers(
            features, self._decoder(), self.shape[1:], reduced=self.reduced
        )

    def posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self._split(self._to_posterior(kernels.linear, self._encoded(images)))

    def posterior_mean(self, images: Tensor) -> Tensor:
        """Reads half as many weights."""
        return self._to_posterior(kernels.linear, self._encoded(images), self.architecture.latent)

    def log_prob(self, z: Tensor, images: Tensor, *, per_pixel: bool = False) -> Tensor:
        return kernels.decoder_log_prob(
            *self._decoding(z, images), per_pixel=per_pixel, reduced=self.reduced
        )

    def reconstruction_loss(self, z: Tensor, images: Tensor) -> Tensor:
        """The mean of -log p(images | z), for training."""
        return kernels.decoder_loss(*self._decoding(z, images), reduced=self.reduced)

    def _encoded(self, images: Tensor) -> Tensor:
        observed = binarised(images, self.thresholds)
        return kernels.encoder_features(observed, self._encoder(), reduced=self.reduced)

    def _decoding(self, z: Tensor, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        features = self._from_latent(kernels.linear, z)
        return features, binarised(images, self.thresholds), self._decoder()

    def _to_posterior(
        self, linear: Callable[..., Tensor], features: Tensor, count: int | None = None
    ) -> Tensor:
        weight, bias = _weights(self.to_posterior)
        return linear(features.flatten(1), weight[:count], bias[:count], reduced=self.reduced)

    def _split(self, both: Tensor) -> tuple[Tensor, Tensor]:
        mean, logvar = both.chunk(2, dim=1)
        return mean, logvar.clamp(*self.architecture.logvar_range)

    def _from_latent(self, linear: Callable[..., Tensor], z: Tensor) -> Tensor:
        flat, (rows, columns) = (
            linear(z, *_weights(self.from_latent), relu=True, reduced=self.reduced),
            self.grids[-1],
        )
        return flat.view(z.shape[0], rows, columns, flat.shape[1] // (rows * columns))

    def _encoder(self) -> list[Tensor]:
        return _weights(self.stem, *self.down)

    def _decoder(self) -> list[Tensor]:
        *layers, weight, bias = _weights(*self.up, self.last, self.head)
        if self.architecture.likelihood == "bernoulli":
            colours = self.shape[0]
            rows = torch.eye(10 if colours == 3 else 3, dtype=bias.dtype, device=bias.device)
            means, log_scales = rows[:, 1::3] * BERNOULLI_WIDTH, rows[:, 2::3].sum(1)
            weight = (means @ weight.flatten(1))[..., None, None]
            bias = means @ bias + log_scales * log(BERNOULLI_WIDTH)
        return [*layers, weight, bias]

    @torch.no_grad()
    def _spread_components(self) -> None:
        """Starts the components at different scales, which training would be slow to reach."""
        components = self.architecture.components
        by_colour = self.head.get_parameter("bias")[components:].view(self.shape[0], -1, components)
        by_colour[:, 1] = torch.linspace(-1.5, -3.0, components, device="cpu")


def draw_thresholds(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """A pixel exceeds its threshold with a probability of its level over 255."""
    levels = torch.randint(255, tuple(shape), generator=generator, device="cpu")
    return levels.float() + 0.5


def binarised(images: Tensor, thresholds: Tensor | None) -> Tensor:
    return images if thresholds is None else (images > thresholds).byte() * 255


def _weights(*layers: nn.Module) -> list[Tensor]:
    """Past `nn.Module.__getattr__`, which would take a tenth of one thumbnail's time."""
    return [x for layer in layers for x in layer._parameters.values() if x is not None]


def _extend(widths: tuple[int, ...], length: int) -> list[int]:
    return [widths[min(stage, len(widths) - 1)] for stage in range(length)]


def _halving(inputs: int, outputs: int, kernel: int, grid: tuple[int, int]) -> nn.Conv2d:
    """Pads so that an odd side rounds up."""
    rows, columns = ((kernel - 1 + side % 2) // 2 for side in grid)
    return nn.Conv2d(inputs, outputs, kernel, stride=2, padding=(rows, columns))


def _doubling(inputs: int, outputs: int, kernel: int) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(inputs, outputs, kernel, stride=2, padding=kernel // 2 - 1)
