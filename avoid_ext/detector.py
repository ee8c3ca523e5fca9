"""The detector: fit it to normal images, and ask it about new ones."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from .calibration.conformal import Calibration
from .calibration.thresholds import RaisedAlpha, default_alpha
from .data import Batch, Images, Preprocessing
from .data.tolerance import ToleranceOption
from .detection.detections import Detections
from .detection.explanation import Explanation
from .detection.inference import measure
from .detection.model import Model
from .detection.settings import Names, Settings, as_names
from .detection.summary import Summary
from .formats.model_file import load_model, save_model
from .models import private_copy
from .runtime.devices import Device, choose_device, choose_precision
from .runtime.files import StrPath
from .runtime.options import AUTO, DEFAULT_ALPHA, DEFAULT_METHOD
from .runtime.process_group import SINGLE_PROCESS, ProcessGroup
from .scorers import Complexity, FileComplexity, Scorer
from .scorers.base import scoring

if TYPE_CHECKING:
    from .calibration.grouping import Groups


class Detector:
    """Learns what normal images look like. Scores are higher for more normal images.

    Training images with a median long side of at most 64 pixels are thumbnails, and larger ones
    are camera images.

    `images` may be a folder, a file, a list of paths or PIL images, an array or tensor, an `.npy`,
    `.npz` or IDX file, a `Dataset` or a `DataLoader`. `method` is `joint`, or one of the paper's
    `avoid`, `php`, `dec`, `elbo` and `iwae`. A fitted detector may score from several threads.

    Args:
        size: of the thumbnails that the VAE sees: a side or (height, width), from 8 to 256. By
            default the median training shape, scaled down to a long side of 64.
        seed: decides the splits, the initial weights and the noise.
        device: by default a GPU if the kernels run on one, else the CPU.
        precision: "bfloat16" runs the networks in that type, where the device has it.
        n_id: DEC's reference rank; by default 5/8 of the short side.
        compressor: what measures DEC's complexity: "svd", "jpeg" or "png".
        vae: your own VAE (see `avoid_ext.models.protocol`). The detector works on a copy.
        backbone: a pretrained image network whose features `joint` uses: a Hugging Face name or a
            folder. "auto" is "facebook/dinov2-small" for camera images, downloaded once, and none
            for thumbnails. None never downloads.
        deduplicate: keep copies and near-copies of an image on one side of every split.
        evidence: the names of the kinds of evidence that `joint` uses; by default all that suit.
        methods: which of the paper's scores are fitted beside `joint`; by default all.
        resolution: camera images are examined with about this many pixels squared, keeping their
            aspect ratio. "auto" is 448, and "native" takes every pixel, in tiles.
        tolerance: which changes to a camera image are harmless: "auto", None, or a `Tolerance` or a
            dict of its fields.
        region: a mask, as an image file or an array, that is white or true where to look.

    Attributes:
        cuda_graphs: whether repeated small batches on a GPU are replayed from CUDA graphs. Clear
            it if other threads synchronise that GPU or draw random numbers on it: a capture
            forbids both.
    """

    cuda_graphs: bool = True

    def __init__(
        self,
        *,
        size: int | tuple[int, int] | None = None,
        seed: int = 0,
        device: Device = None,
        precision: str = "float32",
        n_id: int | None = None,
        compressor: str = "svd",
        vae: nn.Module | None = None,
        backbone: StrPath | None = AUTO,
        deduplicate: bool = True,
        evidence: Names = None,
        methods: Names = None,
        resolution: int | str = AUTO,
        tolerance: ToleranceOption = AUTO,
        region: Any = None,
    ) -> None:
        self.size: int | tuple[int, int] | None = size
        self.seed: int = seed
        self.vae: nn.Module | None = vae
        self.backbone: StrPath | None = backbone
        self.n_id: int | None = n_id
        self.compressor: str = compressor
        self.device: torch.device = choose_device(device)
        self.precision: str = choose_precision(precision, self.device)
        self.deduplicate: bool = deduplicate
        self.evidence: tuple[str, ...] | None = as_names(evidence)
        self.methods: tuple[str, ...] | None = as_names(methods)
        self.resolution: int | str = resolution
        self.tolerance: ToleranceOption = tolerance
        self.region: Any = region
        self._model: Model | None = None
        self._settings()

    def fit(
        self,
        images: Images,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        calibration: Images | None = None,
        groups: Groups = None,
        checkpoint: StrPath | None = None,
        distributed: bool = False,
    ) -> Self:
        """Fits to at least 5 camera images or 100 thumbnails. `summary` then says how it went.

        Training always stops once the held-out ELBO stalls.

        Args:
            minutes: bounds the whole fit; 10 if `epochs` is not given either.
            epochs: bounds the VAE's training. 0 uses the constructor's `vae` as it is; it may have
                seen `images`, so p-values then need `calibration`.
            calibration: other normal images to calibrate on, in place of a part of `images`.
            groups: a label for each image, or a function from its name to one. Images that share a
                label, such as one patient's, stay on one side of every split.
            checkpoint: a file that is kept up to date while the VAE trains, and from which an
                interrupted fit continues.
            distributed: share the training among torch's default process group, each member of
                which makes this same call.
        """
        started = time.monotonic()
        from .training.fit import fit_model
        from .training.plan import Plan

        processes = ProcessGroup.default() if distributed else SINGLE_PROCESS
        plan, settings = Plan(minutes, epochs, started, processes), self._settings()
        with self._shielded():
            self._model = fit_model(settings, plan, images, calibration, groups, checkpoint)
        return self

    def calibrate(self, images: Images, *, groups: Groups = None, refit: bool = True) -> Self:
        """Adapts to new normal images, as after a change of camera, without training the VAE.

        With `refit` and at least 100 distinct images, up to half of them teach `joint` what is
        normal now, and the rest set the p-values. Otherwise all set the p-values, and no score
        changes.
        """
        from .training.calibration import recalibrate

        deduplicate = bool(self.deduplicate)
        with self._shielded():
            model = replace(self._fitted(), precision=self.precision, deduplicate=deduplicate)
            self._model = recalibrate(model, images, groups, refit=refit)
        return self

    def detect(
        self,
        images: Images | Batch,
        alpha: float | None = None,
        method: str = DEFAULT_METHOD,
        *,
        explain: bool = True,
    ) -> Detections:
        """Scores, p-values, verdicts, evidence, reasons, maps, masks and boxes, from one pass.

        Args:
            alpha: the share of normal images that may be flagged. The default is 0.05, or with
                fewer than 19 calibration images the smallest that they allow.
            explain: False leaves out the evidence and all after it, which saves their memory.
        """
        model = self._fitted()
        model.scorer(method)
        calibration = model.required_calibration()
        if alpha is None:
            alpha = default_alpha(calibration, method)
            if alpha > DEFAULT_ALPHA:
                warnings.warn(RaisedAlpha(alpha), stacklevel=2)
        calibration.rank(alpha, method)  # a mistake must not wait for the images
        measured = measure(model, images, method, explain=explain, cuda_graphs=self.cuda_graphs)
        return Detections.of(model, measured, method, alpha)

    def score_samples(self, images: Images, method: str = DEFAULT_METHOD) -> NDArray[np.float32]:
        """[N]; higher is more in-distribution. Unlike `detect`, it needs no calibration."""
        model = self._fitted()
        return measure(model, images, method, explain=False, cuda_graphs=self.cuda_graphs).scores

    def p_values(self, images: Images, method: str = DEFAULT_METHOD) -> NDArray[np.float64]:
        """[N], the share of normal images that score as low; uniform on normal images."""
        return self.detect(images, 0.5, method, explain=False).p_values

    def is_ood(
        self, images: Images, alpha: float | None = None, method: str = DEFAULT_METHOD
    ) -> NDArray[np.bool_]:
        """[N], whether the p-value is at most `alpha`, as it is for that share of normal images."""
        return self.detect(images, alpha, method, explain=False).is_ood

    def explain(self, images: Images) -> Explanation:
        """A heat map, a p-value for each kind of evidence and a reason in words, for each image."""
        shape = self.preprocessing
        return Explanation.of(self.detect(images, 0.5), (shape.height, shape.width))

    def scorer(self, method: str = DEFAULT_METHOD) -> Scorer:
        """A copy of one method's `nn.Module`: uint8 [B, C, H, W] of the model's shape -> [B]."""
        return deepcopy(self._fitted().scorer(method))

    @property
    def fitted_methods(self) -> tuple[str, ...]:
        """The values that `method` may take."""
        return tuple(self._fitted().scorers)

    @property
    def summary(self) -> Summary:
        return self._fitted().summary

    @property
    def preprocessing(self) -> Preprocessing:
        """The channels, height and width at which images are read, and the window for 16 bits."""
        return self._fitted().preprocessing

    @property
    def calibration(self) -> Calibration:
        """Turns scores into p-values, and gives thresholds and false-alarm ranges."""
        return self._fitted().required_calibration()

    def save(self, path: StrPath, *, with_backbone: bool | None = None) -> None:
        """Writes one safetensors file. A file already there is replaced only by a complete one.

        `with_backbone` puts the backbone's weights into it, so that loading needs no other file
        and no network. By default they go in only if they were loaded from such a file.
        """
        save_model(self._fitted(), path, with_backbone)

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        device: Device = None,
        precision: str | None = None,
        vae: nn.Module | None = None,
        backbone: StrPath | None = None,
    ) -> Self:
        """`precision` is by default the one that the detector was calibrated in.
        `vae` is needed if the detector was fitted with your own; a copy of it gets the weights.
        `backbone` is the new place of one that has moved.
        A later `fit` starts from a new default network, or else from that copy,
        and should then be given `calibration` images that they have not seen."""
        detector = cls(device=device, vae=vae, backbone=backbone)
        with detector._shielded():
            model, detector.precision = load_model(path, detector.device, precision, vae, backbone)
        detector._model = model
        detector.size, detector.seed = model.size, model.seed
        detector.deduplicate = model.deduplicate
        detector.evidence, detector.methods = tuple(model.joint.names), tuple(model.scorers)
        if vae is not None and model.networks.vae is not None:
            detector.vae = private_copy(vae)
            detector.vae.load_state_dict(model.networks.vae.state_dict())
        network, areas = model.networks.backbone, model.preprocessing.areas
        detector.backbone = network.origin.source if network else None
        detector.region = model.joint.framing.region
        if areas:
            detector.tolerance, detector.resolution = model.tolerance, model.resolution
        match model.paper and model.paper.complexity:
            case Complexity(n_id=n_id):
                detector.n_id = n_id
            case FileComplexity(compressor=compressor):
                detector.compressor = compressor
        return detector

    def _settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    def _fitted(self) -> Model:
        if self._model is None:
            raise ValueError("this detector is not fitted; call fit() or Detector.load() first")
        return self._model

    @contextmanager
    def _shielded(self) -> Iterator[None]:
        """From the caller's inference mode, autocast and default device."""
        usual = torch.get_default_device().type == "cpu"  # a device context slows every op
        placement = nullcontext() if usual else torch.device("cpu")
        with torch.inference_mode(False), scoring(self.device), placement:
            yield
