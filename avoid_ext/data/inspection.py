"""A data set in the layout of MVTec AD: train/good, test/KIND and ground_truth/KIND."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .region import read_mask, region_at
from .views import Size

GOOD = "good"


@dataclass(frozen=True)
class InspectionSet:
    root: Path

    def __post_init__(self) -> None:
        if not (self.root / "test").is_dir() or not self.defects:
            raise ValueError(
                f"{self.root} is not in the MVTec layout, which has train/good, test/good, "
                "test/KIND for each kind of defect, and perhaps ground_truth/KIND"
            )

    @property
    def train(self) -> Path:
        return self.root / "train" / GOOD

    @property
    def good(self) -> Path | None:
        folder = self.root / "test" / GOOD
        return folder if folder.is_dir() and any(folder.iterdir()) else None

    @property
    def defects(self) -> list[Path]:
        folders = sorted(path for path in (self.root / "test").iterdir() if path.is_dir())
        return [path for path in folders if path.name != GOOD and path.name[0] not in ".@"]

    @property
    def has_masks(self) -> bool:
        return (self.root / "ground_truth").is_dir()

    def mask_files(self, name: str) -> list[Path]:
        """NAME_mask.png or NAME.png for a defective image, or the files in a folder NAME."""
        image = Path(name).relative_to(self.root / "test")
        if image.parts[0] == GOOD:
            return []
        if files := list(_candidates(self.root / "ground_truth" / image)):
            return files
        raise ValueError(f"{name} has no mask {image.stem}_mask.png in {self.root}/ground_truth")

    def truth(self, name: str, size: Size) -> NDArray[np.bool_] | None:
        """Where a test image is defective; None for a good one."""
        masks = [region_at(read_mask(file), size).numpy() for file in self.mask_files(name)]
        return np.logical_or.reduce(masks) if masks else None


def _candidates(like: Path) -> Iterator[Path]:
    if (folder := like.with_suffix("")).is_dir():
        yield from sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        return
    for stem in (f"{like.stem}_mask", like.stem):
        for suffix in (".png", like.suffix):
            if (file := like.with_name(stem + suffix)).is_file():
                yield file
                return
