"""Keeps tiny models of a new file format, with their answers, in a folder named after it.

Run it once for each format, from `tests`: `python -m formats.freeze`. Never rewrite such a folder.
The models and their images are chosen to bring out every constant that decides a score.
"""

from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate

from avoid_ext import Detector, example
from avoid_ext.data import read_images
from avoid_ext.formats.tensor_file import FORMAT_VERSION
from avoid_ext.models import VAE, Architecture
from avoid_ext.runtime.options import METHODS
from avoid_ext.scorers.compression import file_bits

FOLDER = Path(__file__).parent
TINY = {"latent": 4, "widths": (4, 4), "components": 2}
WIDE_KERNELS = {"decoder_widths": (4, 6), "down_kernel": 3, "up_kernel": 4, "last_kernel": 3}
SEEN = 16  # training images, for `calibrate` to recognise


class OwnVAE(VAE):
    """A user's class, whose architecture the file does not hold."""

    def __init__(self):
        super().__init__(1, 52, 50, Architecture(**TINY))


def answers(detector, images):
    explanation = detector.explain(images)
    return {
        **{method: detector.score_samples(images, method) for method in METHODS},
        **{f"p-values of {method}": detector.p_values(images, method) for method in METHODS},
        **explanation.surprises,
        "maps": explanation.maps,
    }


def freeze(stem, train, new, epochs, **options):
    detector, path = Detector(device="cpu", **options), stem.with_suffix(".safetensors")
    detector.fit(train, epochs=epochs).save(path)
    kept = {"images": new, "seen": train[:SEEN], **answers(detector, new)}
    if detector.compressor != "svd":
        pixels = read_images(new, detector.preprocessing)
        kept["bits"] = file_bits(pixels, detector.compressor)
    np.savez_compressed(stem.with_suffix(".npz"), **kept)


def in_colour(images, size):
    images = interpolate(images, size, mode="bilinear", antialias=True)
    return torch.cat([images, images // 2, images.flip(3)], dim=1).numpy()


def main():
    from tiny_backbones import save_network

    (folder := FOLDER / str(FORMAT_VERSION)).mkdir()
    train, test = example.clothes()
    noise = torch.randint(256, test[:1].shape, generator=torch.Generator().manual_seed(0)).byte()
    new = torch.cat([test[:4], example.digits()[:2], noise, 0 * noise, 0 * noise + 255])

    # Enough images for a mixture, and a size whose halving meets odd sides.
    in_16_bits = (x[:, 0].numpy().astype(np.uint16) * 9 + 300 for x in (train[:900], new))
    freeze(folder / "plain", *in_16_bits, 30, vae=VAE(1, 10, 34, Architecture(**TINY)))

    freeze(
        stem := folder / "backed-by-transformer",
        *(in_colour(x, 16) for x in (train[:120], new)),
        epochs=100,
        vae=VAE(3, 16, 16, Architecture(**TINY, **WIDE_KERNELS)),
        backbone=save_network(stem, "deeper"),
        compressor="jpeg",
    )

    # A grey model that is larger than its backbone's input, and is asked about colour images.
    freeze(
        stem := folder / "backed-by-convolutions",
        train[:120].numpy(),
        in_colour(new, 28),
        epochs=100,
        vae=OwnVAE(),
        backbone=save_network(stem, "resnet"),
        compressor="png",
        deduplicate=False,
    )


if __name__ == "__main__":
    main()
