"""The PNG files that `score --masks` writes."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image

from ..data import Batch
from ..detection.detections import Detections


class MaskWriter:
    """Mirrors the folder `source`: a/b.jpg gets `folder`/a/b_mask.png, white where anomalous."""

    def __init__(self, folder: Path, source: str) -> None:
        self.folder, self.source = folder, source
        self.taken: dict[Path, set[str]] = {}  # in the present folder and those above it
        self._refuse_among_images(folder)
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, batch: Batch, found: Detections) -> None:
        for name, mask in zip(found.names, found.masks, strict=True):
            Image.fromarray(mask * np.uint8(255)).save(file := io.BytesIO(), "PNG")
            (path := self._path(name)).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # it may be a link to another file
            path.write_bytes(file.getvalue())

    def _path(self, name: str) -> Path:
        """Of b.jpg and b.png, the second keeps its suffix, as does `file.npz[17]`."""
        in_folder = os.path.isdir(self.source)
        image = self.folder / (os.path.relpath(name, self.source) if in_folder else Path(name).name)
        self.taken = {
            folder: self.taken[folder] for folder in image.parents if folder in self.taken
        }
        taken = self.taken.setdefault(image.parent, set())
        stem = image.stem if os.path.isfile(name) and image.stem not in taken else image.name
        if os.path.isfile(name):
            taken.add(stem)
        self._refuse_among_images(image.parent)
        return image.with_name(f"{stem}_mask.png")

    def _refuse_among_images(self, folder: Path) -> None:
        if folder.resolve().is_relative_to(Path(self.source).resolve()):
            raise ValueError(f"cannot write masks into {folder}: it is among the images to score")
