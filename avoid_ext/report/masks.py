"""The PNG files that `score --masks` writes."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..data import Batch
from ..detection.detections import Detections

SOFTWARE = "avoid_ext"  # in each mask, to tell it from a ground-truth mask of the same name


class MaskWriter:
    """Mirrors the folder `source`: a/b.jpg gets `folder`/a/b_mask.png, white where anomalous.

    Without a source the names come in any order and may recur, so each keeps its whole path and its
    suffix: a/b.jpg_mask.png.
    """

    def __init__(self, folder: Path, source: str | None) -> None:
        self.folder, self.source = folder, source
        self.taken: dict[Path, set[str]] = {}  # in the present folder and those above it
        self._refuse_among_images(folder)
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, batch: Batch, found: Detections) -> None:
        (info := PngInfo()).add_text("Software", SOFTWARE)
        for name, mask in zip(found.names, found.masks, strict=True):
            Image.fromarray(mask * np.uint8(255)).save(file := io.BytesIO(), "PNG", pnginfo=info)
            (path := self._path(name)).parent.mkdir(parents=True, exist_ok=True)
            if path.is_file() and f"Software\0{SOFTWARE}".encode() not in path.read_bytes():
                raise ValueError(f"cannot write {path}: a mask from elsewhere is there already")
            path.unlink(missing_ok=True)  # it may be a link to another file
            path.write_bytes(file.getvalue())

    def _path(self, name: str) -> Path:
        """Of b.jpg and b.png, the second keeps its suffix, as does `file.npz[17]`."""
        inner = Path(name.removeprefix(os.path.join(self.source or "", "")))
        parts = [part for part in inner.parts if part not in (inner.anchor, "..")]
        if self.source is None:
            return self.folder.joinpath(*parts[:-1], f"{parts[-1]}_mask.png")
        alone = name.startswith(self.source) and inner == Path(name)  # the source is one file
        image = self.folder.joinpath(*parts[-1:] if alone else parts)
        self.taken = {
            folder: self.taken[folder] for folder in image.parents if folder in self.taken
        }
        taken = self.taken.setdefault(image.parent, set())
        is_frame = name.endswith("]") or not image.suffix
        stem = image.name if is_frame or image.stem in taken else image.stem
        if not is_frame:
            taken.add(stem)
        self._refuse_among_images(image.parent)
        return image.with_name(f"{stem}_mask.png")

    def _refuse_among_images(self, folder: Path) -> None:
        if self.source and folder.resolve().is_relative_to(Path(self.source).resolve()):
            raise ValueError(f"cannot write masks into {folder}: it is among the images to score")
