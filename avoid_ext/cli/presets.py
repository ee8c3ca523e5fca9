"""`--preset paper`: the paper's VAE, in the setting that comes nearest to its figures."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..runtime.options import PAPER_METHODS

if TYPE_CHECKING:
    from ..data import Images
    from ..detector import Detector
    from ..models import Architecture

# Options of `Detector`, by the kind of training images.
PAPER: dict[str, dict[str, Any]] = {
    "grey": {"likelihood": "bernoulli", "prior_target": "means"},
    "colour": {"likelihood": "logistic", "prior_target": "means"},
}

# DEC's n_id as a share of the short side: 24 of 28, chosen on Fashion-MNIST against MNIST.
GREY_RANK = 6 / 7


def preset_for(shape: tuple[int, int, int], seed: int) -> dict[str, Any]:
    """Options of `Detector`, for images of that shape."""
    from ..models import VAE

    kind, architecture = _setting(shape[0])
    rank = {"n_id": int(GREY_RANK * min(shape[1:]))} if kind == "grey" else {}
    return PAPER[kind] | rank | {"vae": VAE(*shape, architecture, seed=seed), "backbone": None}


def paper_options(flags: argparse.Namespace, images: "Images") -> dict[str, Any]:
    """Options of `Detector`. The images are read, since the VAE is built for their shape."""
    from ..data import Input, read_training

    if (flags.backbone or "none").lower() != "none":
        raise ValueError("--backbone contradicts --preset paper, which uses none")
    if flags.methods and not set(flags.methods) & set(PAPER_METHODS):
        raise ValueError("--methods joint contradicts --preset paper, which fits the paper's")
    shape = read_training(Input(images, frame_step=flags.frame_step), flags.size).preprocessing
    kind, _ = _setting(shape.channels)
    for name, value in PAPER[kind].items():
        if (given := getattr(flags, name, None)) not in (None, value):
            raise ValueError(
                f"--{name.replace('_', '-')} {given} contradicts --preset paper, which uses "
                f"{value} for {kind} images"
            )
    options = preset_for((shape.channels, shape.height, shape.width), flags.seed)
    if flags.n_id is not None or flags.compressor not in (None, "svd"):
        options.pop("n_id", None)
    return options


def check_paper_model(detector: "Detector", name: str) -> None:
    """Or a saved model's figures would pass for those of the preset."""
    kind, architecture = _setting(detector.preprocessing.channels)
    model = detector._fitted()
    wrong = getattr(model.networks.vae, "architecture", None) != architecture or not model.paper
    if model.paper and model.paper.prior:
        wrong = wrong or model.paper.prior.target != PAPER[kind]["prior_target"]
    if wrong:
        raise ValueError(
            f"{name} was not trained with --preset paper; train one with it, or leave the flag out"
        )


def _setting(channels: int) -> "tuple[str, Architecture]":
    from ..models import REFERENCE

    kind = "grey" if channels == 1 else "colour"
    return kind, replace(REFERENCE, likelihood=PAPER[kind]["likelihood"])
