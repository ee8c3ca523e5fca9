"""Keeps a backbone's features on disk, so that experiments on the same images share them."""

import hashlib
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors.torch import load_file, save

from avoid_ext.features import BackboneFeatures, DenseBackboneFeatures
from avoid_ext.runtime.files import write_atomically


@contextmanager
def stored_features(folder: Path):
    """The key is the network, the extractor's settings and the exact input, so no score changes."""
    folder.mkdir(exist_ok=True)

    def stored(compute):
        def one(extractor, image):
            backbone, layers = extractor.backbone, getattr(extractor, "embedding_layers", None)
            settings = backbone.origin.fingerprint, backbone.precision, layers, image.shape
            key = hashlib.sha1(repr(settings).encode() + image.cpu().numpy().tobytes())
            if not (path := folder / key.hexdigest()).exists():
                features = compute(extractor, image)
                write_atomically(path, save({k: x.cpu().contiguous() for k, x in features.items()}))
            return load_file(path, str(image.device))

        def batch(extractor, images):
            if not len(images):
                return compute(extractor, images)
            parts = [one(extractor, image) for image in images.split(1)]
            return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

        return batch

    with ExitStack() as stack:
        for kind, name in [(BackboneFeatures, "forward"), (DenseBackboneFeatures, "features_of")]:
            stack.enter_context(patch.object(kind, name, stored(getattr(kind, name))))
        yield
