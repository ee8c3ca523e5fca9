"""Keeps two tiny models of a new file format, with their answers, in a folder named after it.

Run it once for each format, from `tests`: `python -m formats.freeze`. Never rewrite such a folder.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from avoid_ext import Detector, example
from avoid_ext.methods import METHODS
from avoid_ext.models import VAE, Architecture
from avoid_ext.tensor_file import FORMAT_VERSION

FOLDER = Path(__file__).parent
TINY = Architecture(latent=4, widths=(4, 4), components=2)


def answers(detector, images):
    explanation = detector.explain(images)
    return {
        **{method: detector.score_samples(images, method) for method in METHODS},
        **{f"p-values of {method}": detector.p_values(images, method) for method in METHODS},
        **explanation.surprises,
        "maps": explanation.maps,
    }


def freeze(detector, stem, train, new):
    detector.fit(train, epochs=200).save(stem.with_suffix(".safetensors"))
    np.savez_compressed(stem.with_suffix(".npz"), images=new, **answers(detector, new))


if __name__ == "__main__":
    from tiny_backbones import save_network

    (folder := FOLDER / str(FORMAT_VERSION)).mkdir()
    train, test = example.clothes()
    train, new = train[:120], torch.cat([test[:4], example.digits()[:2]])

    in_16_bits = (part[:, 0].numpy().astype(np.uint16) * 9 + 300 for part in (train, new))
    freeze(Detector(device="cpu", vae=VAE(1, 8, 10, TINY)), folder / "plain", *in_16_bits)

    in_colour = (torch.cat([x, x // 2, x.flip(3)], dim=1).numpy() for x in (train, new))
    with TemporaryDirectory() as backbone:  # the model records this path
        shutil.copytree(save_network(backbone), folder / "network")
        options = {"vae": VAE(3, 8, 8, TINY), "backbone": backbone, "compressor": "jpeg"}
        freeze(Detector(device="cpu", **options), folder / "backed", *in_colour)
