"""The detector: fit it to normal images, and ask it about new ones."""

from __future__ import annotations

import time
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
from .calibration.thresholds import Rule
from .calibration.tuning import tune
from .data import Batch, Images, Input, Preprocessing
from .data.tolerance import ToleranceOption
from .detection.detections import Detections
from .detection.estimator import OutlierEstimator, check_ignored
from .detection.explanation import Explanation
from .detection.inference import measure
from .detection.settings import Names, Settings, as_names, options_of
from .detection.summary import Summary
from .formats.model_file import load_model, save_model
from .runtime.devices import Device, choose_device, choose_precision
from .runtime.files import StrPath
from .runtime.options import AUTO, DEFAULT_METHOD
from .runtime.process_group import SINGLE_PROCESS, ProcessGroup
from .runtime.threads import own_threads
from .scorers import Scorer
from .scorers.base import scoring

if TYPE_CHECKING:
    from .calibration.drift import Drift
    from .calibration.labels import Groups


class Detector(OutlierEstimator):
    """Learns what normal images look like. Scores are higher for more normal images.

    Training images with a median long side of at most 64 pixels are thumbnails, and larger ones
    are camera images.

    `images` may be a folder, an image, video, DICOM, array or archive file, a glob pattern, encoded
    bytes, a PIL image, an array or tensor, a list of these, a `Dataset` or a `DataLoader`.
    `method` is `joint`, or one of the paper's
    `avoid`, `php`, `dec`, `elbo` and `iwae`. A fitted detector may score from several threads.
    It is also a scikit-learn outlier detector, with `predict` and `decision_function`.

    Args:
        size: of the thumbnails that the VAE sees: a side or (height, width), from 8 to 256. By
            default the median training shape, scaled down to a long side of 64.
        seed: decides the splits, the initial weights and the noise.
        device: by default a GPU if the kernels run on one, else the CPU.
        precision: "auto" runs the default backbone in int8 on camera images, on a CPU that has
            int8 products, and all else in float32. "float32" and "bfloat16" are for all networks,
            and "int8" is for a DINOv2 backbone.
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
        channel_order: "bgr" for OpenCV's arrays. Files and PIL images are not affected.
        frame_step: only every so many frames of a video or a stack are read.
        likelihood: of the VAE's pixels: the paper's "logistic" mixture, or "bernoulli".
        prior_target: what PHP's prior is fitted to: the posteriors' "samples", or their "means".

    Attributes:
        cuda_graphs: set it to replay training steps and repeated small batches on a GPU from CUDA
            graphs, which saves their launches. It is opt-in because a capture forbids every other
            thread to synchronise that GPU or draw random numbers on it, and only you can know that
            none does.
    """

    cuda_graphs: bool = False
    _loaded_precision: str | None = None  # which may differ from that of the calibration

    def __init__(
        self,
        *,
        size: int | tuple[int, int] | None = None,
        seed: int = 0,
        device: Device = None,
        precision: str = AUTO,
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
        channel_order: str = "rgb",
        frame_step: int = 1,
        likelihood: str = "logistic",
        prior_target: str = "samples",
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
        self.channel_order: str = channel_order
        self.frame_step: int = frame_step
        self.likelihood: str = likelihood
        self.prior_target: str = prior_target
        self._remember(device=device, precision=precision, evidence=evidence, methods=methods)
        self._settings()

    def fit(
        self,
        images: Images,
        y: Any = None,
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
            y: ignored, as by scikit-learn's outlier detectors.
            minutes: bounds the whole fit; 10 if `epochs` is not given either.
            epochs: bounds the VAE's training. 0 uses the constructor's `vae` as it is. A VAE that
                comes trained may have seen `images`, so p-values then need `calibration`.
            calibration: other normal images to calibrate on, in place of a part of `images`.
            groups: a label for each image and then for each of `calibration`; a function from an
                image's name to its label; or a CSV file of names and labels. Images that share a
                label, such as one patient's, stay on one side of every split.
            checkpoint: a file that is kept up to date while the VAE trains, and from which an
                interrupted fit continues.
            distributed: share the training among torch's default process group, each member of
                which makes this same call.
        """
        started = time.monotonic()
        check_ignored(y)
        from .training.fit import fit_model
        from .training.plan import Plan

        processes = ProcessGroup.default() if distributed else SINGLE_PROCESS
        given = None if calibration is None else self._input(calibration)
        plan = Plan(minutes, epochs, started, processes, cuda_graphs=self.cuda_graphs)
        settings = self._settings()
        with self._shielded():
            self._model = fit_model(settings, plan, self._input(images), given, groups, checkpoint)
        self._loaded_precision = None
        return self

    def calibrate(self, images: Images, *, groups: Groups = None, refit: bool = True) -> Self:
        """Calibrates on at least 19 new normal images, drawn at random. No network is trained.

        Images of the same source join the calibration, and no score changes. Those of a source that
        has moved replace it. If it has moved far, as after a change of camera, `joint` is also
        fitted to them, given 100 thumbnails or any number of camera images. `summary` says which.

        Args:
            refit: False always replaces the calibration, and never changes a score.
        """
        from .training.recalibration import recalibrate

        fitted, deduplicate = self._fitted(), bool(self.deduplicate)
        precision = self._loaded_precision or fitted.precision
        comparable = fitted.precision == precision
        with self._shielded():
            model = replace(fitted, precision=precision, deduplicate=deduplicate)
            self._model = recalibrate(
                model, self._input(images), groups, refit=refit, comparable=comparable
            )
        return self

    def update(self, images: Images) -> Self:
        """Makes these normal images and their like pass `joint`, from one image up.

        Nothing is trained or forgotten. They were not drawn at random, so they never calibrate.
        """
        from .training.feedback import updated

        with self._shielded():
            self._model = updated(self._fitted(), self._input(images))
        return self

    def tune(self, defects: Images) -> Self:
        """Saves a threshold for `joint` in the gap between normal images and these known defects.

        It then decides wherever no alpha, fdr or threshold is given. `summary.tuning` says what
        rates to expect.
        """
        model = self._fitted()
        tuning = tune(model.required_calibration().of("joint"), self.score_samples(defects))
        self._model = replace(model, summary=replace(model.summary, tuning=tuning))
        return self

    def detect(
        self,
        images: Images | Batch,
        alpha: float | None = None,
        method: str = DEFAULT_METHOD,
        *,
        fdr: float | None = None,
        threshold: float | None = None,
        explain: bool = True,
    ) -> Detections:
        """Scores, p-values, verdicts, evidence, reasons, maps, masks and boxes, from one pass.

        Give one of `alpha`, `fdr` and `threshold`. The default is the threshold that `tune` has
        saved, or else alpha=0.05, or the smallest alpha that the calibration allows.

        Args:
            alpha: the share of normal images that may be flagged.
            fdr: the expected share of normal images among those that are flagged in this call.
            threshold: the score below which an image is flagged.
            explain: False leaves out the evidence and all after it, which saves their memory.
        """
        model = self._fitted()
        rule = model.settled(Rule(alpha, fdr, threshold), method)
        measured = measure(
            model, self._input(images), method, explain=explain, cuda_graphs=self.cuda_graphs
        )
        return Detections.of(model, measured, method, rule)

    def drift(self, images: Images) -> Drift:
        """Whether these images, as a set, differ from the normal ones, and in which evidence."""
        from .detection.monitoring import drift_of

        return drift_of(self._fitted(), self._input(images))

    def score_samples(self, images: Images, method: str = DEFAULT_METHOD) -> NDArray[np.float32]:
        """[N]; higher is more in-distribution. Unlike `detect`, it needs no calibration."""
        model = self._fitted()
        return measure(
            model, self._input(images), method, explain=False, cuda_graphs=self.cuda_graphs
        ).scores

    def p_values(self, images: Images, method: str = DEFAULT_METHOD) -> NDArray[np.float64]:
        """[N], the share of normal images that score as low; uniform on normal images."""
        return self.detect(images, 0.5, method, explain=False).p_values

    def is_ood(
        self,
        images: Images,
        alpha: float | None = None,
        method: str = DEFAULT_METHOD,
        *,
        fdr: float | None = None,
        threshold: float | None = None,
    ) -> NDArray[np.bool_]:
        """[N], whether each image is flagged, by the rules of `detect`."""
        found = self.detect(images, alpha, method, fdr=fdr, threshold=threshold, explain=False)
        return found.is_ood

    def explain(self, images: Images) -> Explanation:
        """A heat map, a p-value for each kind of evidence and a reason in words, for each image."""
        shape = self.preprocessing
        return Explanation.of(self.detect(images, 0.5), (shape.height, shape.width))

    def scorer(self, method: str = DEFAULT_METHOD) -> Scorer:
        """A copy of one method's `nn.Module`: uint8 [B, C, H, W] of the model's shape -> [B]."""
        with own_threads():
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
        with own_threads():
            save_model(self._fitted(), path, with_backbone)

    def export(
        self,
        path: StrPath,
        alpha: float | None = None,
        method: str = DEFAULT_METHOD,
        *,
        threshold: float | None = None,
    ) -> None:
        """Writes one ONNX file that needs neither torch nor this package. See the `export` extra.

        It takes arrays in this detector's `channel_order`, and flags them by `alpha` or
        `threshold`, with the default of `detect`.
        """
        model = self._fitted()
        rule = model.settled(Rule(alpha, None, threshold), method)
        from .formats.onnx_file import export_model

        with self._shielded():
            export_model(model, path, method=method, rule=rule, channel_order=self.channel_order)

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        device: Device = None,
        precision: str | None = None,
        vae: nn.Module | None = None,
        backbone: StrPath | None = None,
        channel_order: str | None = None,
        frame_step: int = 1,
    ) -> Self:
        """`precision` is by default that of the calibration, and `channel_order` that of the fit.
        `vae` is needed if the detector was fitted with your own; a copy of it gets the weights.
        `backbone` is the new place of one that has moved.
        A later `fit` has the first one's options, and starts from a new network or that copy."""
        detector = cls(device=device, vae=vae, backbone=backbone, frame_step=frame_step)
        with detector._shielded():
            model, precision = load_model(path, detector.device, precision, vae, backbone)
            given = {"precision": precision, "channel_order": channel_order or model.channel_order}
            detector.set_params(**options_of(model, vae) | given)
        detector._model, detector._loaded_precision = model, precision
        return detector

    def _input(self, images: Any) -> Any:
        """With the options for reading them. A batch has been read already."""
        if isinstance(images, Batch | Input):
            return images
        return Input(images, self.channel_order, self.frame_step)

    def _settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    @contextmanager
    def _shielded(self) -> Iterator[None]:
        """From the caller's inference mode, autocast and default device."""
        usual = torch.get_default_device().type == "cpu"  # a device context slows every op
        placement = nullcontext() if usual else torch.device("cpu")
        with torch.inference_mode(False), scoring(self.device), placement:
            yield
