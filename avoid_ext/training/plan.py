"""Shares a fit's time among its stages."""

import math
import numbers
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from ..calibration.splits import LARGEST_PART, Splits
from ..data.subset import Subset
from ..features import Extractor
from ..features.base import extract
from ..runtime.devices import limit_for
from ..runtime.process_group import ProcessGroup
from ..scorers.suite import NEED_PRIOR
from .loop import Budget, steps_per_epoch

DEFAULT_MINUTES = 10.0
PRIOR_SHARE = 0.05  # of the time
PRIOR_EPOCHS, PRIOR_STEPS = 10, 400  # the prior stops at whichever is less
# At most, unless the parts are at their smallest. A backbone needs the time more than a VAE.
FINISHING_SHARE, FINISHING_SHARE_WITH_BACKBONE = 0.3, 0.7
SMALLEST_PART = 100
SCREENING_SHARE = 0.05  # for finding the oddest images
SECONDS_OF_ESTIMATORS = 1.5
CORESET_PASSES = 100  # sampling the coreset, in forward passes of the backbone
LEAVE_OUT_PASSES, BANK_SECONDS = 1.2, 2e-7  # of an image's features; and its searches, a pixel
PROBE_SIDE = 512
BACKBONE_PROBE = {"cpu": 3, "cuda": 16}  # images

# What an image of each part costs after training, in passes of the ELBO.
REFERENCE_PASSES, HELD_OUT_PASSES, JOINT_PASSES = 2.6, 5.0, 1.5
METHOD_PASSES = {"avoid": 2.0, "php": 1.8, "dec": 1.2, "elbo": 1.0, "iwae": 10.5}
BACKBONE_PASSES = 1.15  # in its own forward passes, with the search for its patches


@dataclass
class Plan:
    """`started` is on `time.monotonic`'s clock. With `epochs` alone, nothing depends on time."""

    minutes: float | None
    epochs: int | None
    started: float
    processes: ProcessGroup
    cuda_graphs: bool = False  # whether training steps may be captured
    methods: tuple[str, ...] = ()  # the paper's, that are to be fitted
    vae_seconds: float = 0.0  # for one image's forward pass
    backbone_seconds: float = 0.0
    backbone_limits: tuple[int, int] = (0, 0)  # of reference and held-out images

    def __post_init__(self) -> None:
        minutes, epochs = self.minutes, self.epochs
        if minutes is not None and not (
            isinstance(minutes, numbers.Real) and 0 < minutes < math.inf
        ):
            raise ValueError(f"minutes must be a number above zero, got {minutes!r}")
        if epochs is not None and not (isinstance(epochs, numbers.Integral) and epochs >= 0):
            raise ValueError(f"epochs must be a whole number, zero or more, got {epochs!r}")
        if minutes is None and epochs is None:
            self.minutes = DEFAULT_MINUTES
        self.seconds = math.inf if self.minutes is None else 60 * self.minutes

    def left(self) -> float:
        return self.seconds - (time.monotonic() - self.started)

    def clock(self, function: Callable[[Tensor], Tensor], images: Tensor) -> float:
        """Seconds an image, when the processes share the images."""
        if self.minutes is None:
            return 0.0
        durations = []
        for _ in range(3):  # the first is slow
            before = time.monotonic()
            function(images).cpu()
            durations.append(time.monotonic() - before)
        return (
            self.processes.broadcast(max(min(durations), 1e-6) / len(images)) / self.processes.size
        )

    def clock_backbone(self, extractor: Extractor, images: Subset) -> None:
        few = next(images.select(slice(limit_for(images.device, BACKBONE_PROBE))).view_batches())
        self.backbone_seconds = self.clock(lambda batch: extractor(batch)["embedding"], few)
        self.backbone_limits = extractor.most_images() or (0, 0)

    def affordable_pixels(
        self, extractors: Sequence[Extractor], images: Subset, area: float, calibrating: int
    ) -> float:
        """How many pixels a leave-one-out fit has time for, beside `calibrating` more images."""
        if self.minutes is None:
            return math.inf
        whole = next(images.view_batches())[:1]
        crop = whole[..., :PROBE_SIDE, :PROBE_SIDE]
        seconds = self.clock(
            lambda batch: [*extract(extractors, batch, batch.shape[1]).values()][-1], crop
        )
        seconds = LEAVE_OUT_PASSES * seconds * whole.numel() / crop.numel() + BANK_SECONDS * area
        share = FINISHING_SHARE_WITH_BACKBONE if self.methods else 1.0
        available = self.processes.broadcast(share * self.left()) - SECONDS_OF_ESTIMATORS
        return max(0, available / seconds - calibrating) * area

    def affordable(self, splits: Splits, *, keep_calibration: bool) -> Splits:
        """Shortens the parts until finishing leaves most of the time for training."""
        limit = LARGEST_PART
        share = FINISHING_SHARE_WITH_BACKBONE if self.backbone_seconds else FINISHING_SHARE
        while limit > SMALLEST_PART and self._finishing(splits) > share * self.seconds:
            limit = max(SMALLEST_PART, int(0.9 * limit))
            splits = splits.shortened(limit, calibration=not keep_calibration)
        if self.backbone_seconds and self._finishing(splits) > self.left():
            warnings.warn(
                f"this fit will take longer than minutes={self.minutes:g}: the backbone needs "
                f"about {self._finishing(splits) / 60:.1f} for the images that it has to see, "
                f"{len(splits.calibration):,} of them to calibrate",
                stacklevel=4,
            )
        return splits

    def for_vae(self, splits: Splits, images: int) -> Budget:
        epochs = math.inf if self.epochs is None else self.epochs
        steps = epochs * steps_per_epoch(len(splits.train), self.processes)
        if self.minutes is None:
            return Budget(steps=steps)
        screening = self.screened(images) * JOINT_PASSES * self.vae_seconds
        reserve = self._finishing(splits) + screening + SECONDS_OF_ESTIMATORS
        if NEED_PRIOR.intersection(self.methods):
            reserve += PRIOR_SHARE * self.seconds
        seconds = self.left() - reserve
        # A budget that cannot be kept should still give a VAE that has trained.
        return Budget(steps, max(seconds, 0.1 * self.seconds))

    def for_prior(self, images: int) -> Budget:
        steps = min(PRIOR_STEPS, PRIOR_EPOCHS * steps_per_epoch(images, self.processes))
        return Budget(steps, PRIOR_SHARE * self.seconds)

    def screened(self, images: int) -> int:
        """How many images there is time to examine for the oddest."""
        if not self.vae_seconds:
            return images
        affordable = SCREENING_SHARE * self.seconds / (JOINT_PASSES * self.vae_seconds)
        return int(min(images, max(affordable, SMALLEST_PART)))

    def _finishing(self, splits: Splits) -> float:
        reference, held_out, calibration = map(
            len, (splits.reference, splits.held_out, splits.calibration)
        )
        seen = sum(map(min, (reference, held_out), self.backbone_limits)) + calibration
        each = JOINT_PASSES + sum(METHOD_PASSES[method] for method in self.methods)
        passes = REFERENCE_PASSES * reference + HELD_OUT_PASSES * held_out + each * calibration
        backbone = BACKBONE_PASSES * (seen + CORESET_PASSES)
        return self.vae_seconds * passes + self.backbone_seconds * backbone
