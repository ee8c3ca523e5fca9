"""Normal images and their outliers, with the models that are trained on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from avoid_ext import Detector
from avoid_ext.calibration.splits import LARGEST_PART
from avoid_ext.data import read_training
from avoid_ext.formats.tensor_file import read_tensors, write_tensors
from avoid_ext.runtime.process_group import SINGLE_PROCESS
from avoid_ext.training import Budget, Subset
from avoid_ext.training.loop import steps_per_epoch

from ..quality.experiments import MAIN
from ..quality.runs import model_file, read_test_sets
from ..results import Results, cached, file_stem


@dataclass(frozen=True)
class Pair:
    """`name` is that of a quality experiment, whose first set of outliers is the paper's."""

    name: str
    data: Path
    output: Path

    @property
    def outliers(self) -> str:
        return next(iter(MAIN[self.name].outliers))

    @property
    def title(self) -> str:
        return f"{self.name}→{self.outliers}"

    @property
    def epochs(self) -> int:
        return MAIN[self.name].fit["epochs"]

    def detector(self, seed: int = 0) -> Detector:
        return Detector.load(model_file(self.name, self.data, self.output, seed), device="cpu")

    @cached_property
    def sets(self) -> dict[str, Tensor]:
        """The "normal" test images, and every set of outliers."""
        return read_test_sets(MAIN[self.name], self.data, self.detector().preprocessing)

    @property
    def main_sets(self) -> dict[str, Tensor]:
        return {name: self.sets[name] for name in ("normal", self.outliers)}

    @cached_property
    def images(self) -> Subset:
        """All training images, shuffled."""
        whole = Subset.of(read_training(self.data / MAIN[self.name].train).pixels)
        return whole.select(np.random.default_rng(0).permutation(len(whole)))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.images.pixels.shape[1:]

    @cached_property
    def splits(self) -> tuple[Subset, Subset]:
        """As many training and held-out images as the detector had."""
        summary = self.detector().summary
        ends = slice(summary.train), slice(-summary.held_out, None)
        return self.images.select(ends[0]), self.images.select(ends[1])

    @property
    def sample(self) -> Subset:
        """As many images as the detector calibrates DEC on."""
        return self.images.select(slice(LARGEST_PART))

    @property
    def budget(self) -> Budget:
        """The detector's."""
        return Budget(self.epochs * steps_per_epoch(len(self.splits[0]), SINGLE_PROCESS))

    def path(self, label: str, suffix: str, seed: int = 0) -> Path:
        return self.output / f"{file_stem(f'{self.name} {label}', seed)}{suffix}"

    def results(self, label: str, compute: Callable[["Pair"], Results], seed: int = 0) -> Results:
        return cached(self.path(label, ".npz", seed), partial(compute, self))

    def trained(self, label: str, build: Callable[[], nn.Module], train: Callable) -> nn.Module:
        """`build()` after `train(module)`, which is called only once for each output folder."""
        torch.manual_seed(0)
        module, path = build(), self.path(label, ".weights")
        if not path.exists():
            train(module)
            write_tensors(path, "network", module.state_dict(), {})
        module.load_state_dict(read_tensors(path, "network")[0])
        return module.eval().requires_grad_(False)
