"""Whether more data, more layers (Table 4) or the paper's own network change the outcome."""

from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

from avoid_ext import Detector
from avoid_ext.models import REFERENCE, VAE
from avoid_ext.scorers import ELBO
from avoid_ext.training import Budget, train_vae

from ..results import Results, auroc, markdown
from .pair import Pair
from .quoted import DEPTH, SCORES, beside
from .scores import HEADER, by_method, cells

AMOUNTS = (2500, 7500, 15000)  # for the paper's 10,000, 30,000, and 50,000 or 60,000
LAYERS = (3, 9, 15)  # in the encoder, and as many in the decoder
STEPS, HELD_OUT_IMAGES = 1000, 200
REFERENCE_EPOCHS = {"Fashion-MNIST": 3, "CIFAR-10": 8}


class Residual(nn.Module):
    """A 3 x 3 layer on a shortcut, without which deep stacks would hardly train in so few steps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layer(features.relu())


def deepened(shape: tuple[int, int, int], layers: int) -> VAE:
    """The default network, with its further layers on the smallest grid."""
    vae = VAE(*shape)
    width = vae.architecture.widths[-1]
    down, up = ([Residual(width) for _ in range(layers - 3)] for _ in range(2))
    vae.down[-1], vae.up[0] = nn.Sequential(vae.down[-1], *down), nn.Sequential(*up, vae.up[0])
    return vae.to(memory_format=torch.channels_last)


def measure_depth(pair: Pair, amount: int, layers: int) -> Results:
    torch.manual_seed(0)
    vae, (train, held_out) = deepened(pair.shape, layers), pair.splits
    parts = train.select(slice(amount)), held_out.select(slice(HELD_OUT_IMAGES))
    train_vae(vae, *parts, Budget(STEPS))
    elbo = ELBO(vae, pair.detector().scorer("elbo").noise)
    return {name: {"elbo": elbo(images)} for name, images in pair.main_sets.items()}


def depth_table(pairs: list[Pair]) -> str:
    rows = []
    for pair, (row, amount) in product(pairs, enumerate(AMOUNTS)):
        rows.append([pair.title, f"{amount:,}"])
        for layers, theirs in zip(LAYERS, DEPTH[pair.name][row], strict=True):
            measure = partial(measure_depth, amount=amount, layers=layers)
            found = pair.results(f"{amount} images {layers} layers", measure)
            rows[-1].append(beside(f"{auroc(found, pair.outliers, 'elbo'):.1f}", theirs))
    header = ["Pair", "Images", *(f"{layers} layers" for layers in LAYERS)]
    return markdown("Data and depth", header, rows)


def measure_reference(pair: Pair) -> Results:
    detector = Detector(vae=VAE(*pair.shape, REFERENCE), device="cpu")
    detector.fit(pair.images.pixels, epochs=REFERENCE_EPOCHS[pair.name])
    return by_method(detector, pair.main_sets)


def reference_table(pairs: list[Pair]) -> str:
    rows = []
    for pair in pairs:
        found = pair.results("reference", measure_reference)
        aurocs = cells([found], pair.outliers, SCORES[pair.name][pair.outliers])
        rows.append([pair.title, str(REFERENCE_EPOCHS[pair.name]), *aurocs])
    return markdown("The paper's widths", ["Pair", "Epochs", *HEADER], rows)
