"""Keeps tiny models of a new file format, with their answers, in a folder named after it.

Run it once for each format, from `tests`: `python -m formats.freeze`. Never rewrite such a folder.
The models and their images are chosen to bring out every constant that decides a score.
"""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate

from avoid_ext import Detector, example
from avoid_ext.data import read_images
from avoid_ext.formats.tensor_file import FORMAT_VERSION
from avoid_ext.models import VAE, Architecture
from avoid_ext.scorers.compression import file_bits
from avoid_kernels import references_only

FOLDER = Path(__file__).parent
TINY = {"latent": 4, "widths": (4, 4), "components": 2}
WIDE_KERNELS = {"decoder_widths": (4, 6), "down_kernel": 3, "up_kernel": 4, "last_kernel": 3}
SEEN = 20  # training images, for `calibrate` to recognise


class OwnVAE(VAE):
    """A user's class, whose architecture the file does not hold."""

    def __init__(self):
        super().__init__(1, 52, 50, Architecture(**TINY))


def answers(detector, images):
    explanation = detector.explain(images)
    methods = detector.fitted_methods
    return {
        **{method: detector.score_samples(images, method) for method in methods},
        **{f"p-values of {method}": detector.p_values(images, method) for method in methods},
        "flags": detector.is_ood(images),
        **explanation.surprises,
        "maps": explanation.maps,
    }


def answers_anywhere(detector, images):
    """The rounding of int8 activations differs between processors, so it is left out."""
    with references_only() if detector.precision == "int8" else nullcontext():
        return answers(detector, images)


def freeze(stem, train, new, epochs, *, then=lambda _: None, **options):
    detector = Detector(device="cpu", **options).fit(train, epochs=epochs)
    then(detector)
    detector.save(stem.with_suffix(".safetensors"))
    kept = {"images": new, "seen": train[:SEEN], **answers_anywhere(detector, new)}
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

    freeze(
        folder / "bernoulli-with-feedback",
        train[:200].numpy(),
        new.numpy(),
        epochs=100,
        then=lambda detector: detector.update(new[4:5]).tune(new[6:]),
        vae=VAE(1, 12, 12, Architecture(**TINY, likelihood="bernoulli")),
        prior_target="means",
    )

    plates = np.stack([example.plate(index)[0][::4, ::4] for index in range(26)])
    plates[-1, 20:30, 40:50], plates[-2] = 0, plates[-2] // 2
    region = np.arange(100).reshape(10, 10) > 12
    freeze(
        folder / "camera",
        plates[:SEEN],
        plates[SEEN:],
        1,
        backbone=None,
        region=region,
        tolerance={"jpeg": None},
    )
    stem = folder / "camera-in-int8"
    options = {"backbone": save_network(stem, "narrowest for int8"), "precision": "int8"}
    freeze(stem, plates[:SEEN], plates[SEEN:], 1, resolution=48, tolerance=None, **options)


if __name__ == "__main__":
    main()
