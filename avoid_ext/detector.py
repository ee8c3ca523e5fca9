"""The detector: fit it to normal images, and ask it about new ones."""

from __future__ import annotations

import numbers
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .conformal import Calibration
from .data import Images, Preprocessing, read_batches, read_images
from .devices import Device, choose_device, choose_precision, send
from .explanation import Explanation, explain
from .files import StrPath
from .graphs import replayed
from .methods import DEFAULT_ALPHA, DEFAULT_METHOD, check_compressor, check_method
from .model import Model
from .model_file import load_model, save_model
from .models import VAE
from .scorers import Complexity, Scorer
from .scorers.base import scoring
from .scorers.joint import Evidence
from .summary import Summary
from .team import ALONE, Team

if TYPE_CHECKING:
    from .training import Groups

BATCH_PIXELS = {"cpu": 1 << 20, "cuda": 1 << 22}


class Detector:
    """Learns what normal images look like. Scores are higher for more normal images.

    `images` may be a folder, a file, a list of paths or PIL images, an array or tensor, an `.npy`,
    `.npz` or IDX file, a `Dataset` or a `DataLoader`. `method` is `joint`, or one of the paper's
    `avoid`, `php`, `dec`, `elbo` and `iwae`. A fitted detector may score from several threads.

    Args:
        size: a side or (height, width), from 8 to 256, to which every image is resized. By default
            the median training shape, scaled down to a long side of 64.
        seed: decides the splits, the initial weights and the noise.
        device: by default a GPU if the kernels run on one, else the CPU.
        precision: "bfloat16" runs the networks in that type, where the device has it.
        n_id: DEC's reference rank; by default 5/8 of the short side.
        compressor: what measures DEC's complexity: "svd", "jpeg" or "png".
        vae: your own VAE (see `avoid_ext.models.protocol`). The detector works on a copy.
        backbone: a pretrained image network whose features `joint` also uses: a Hugging Face name
            such as "facebook/dinov2-small", or a folder. It needs the `backbone` extra.
        deduplicate: keep copies and near-copies of an image on one side of every split.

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
        backbone: StrPath | None = None,
        deduplicate: bool = True,
    ) -> None:
        if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**32:
            raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, got {seed!r}")
        if n_id is not None and not isinstance(n_id, numbers.Integral):
            raise ValueError(f"n_id must be a whole number, got {n_id!r}")
        check_compressor(compressor, n_id)
        if vae is not None and not isinstance(vae, nn.Module):
            raise TypeError(f"vae must be an instance of nn.Module, got {vae!r}")
        if backbone is not None and not (isinstance(backbone, str | os.PathLike) and backbone):
            raise TypeError(f"backbone must be a Hugging Face name or a folder, got {backbone!r}")
        self.size: int | tuple[int, int] | None = size
        self.seed: int = int(seed)
        self.vae: nn.Module | None = vae
        self.backbone: StrPath | None = backbone
        self.n_id: int | None = None if n_id is None else int(n_id)
        self.compressor: str = compressor
        self.device: torch.device = choose_device(device)
        self.precision: str = choose_precision(precision, self.device)
        self.deduplicate: bool = bool(deduplicate)
        self._model: Model | None = None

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
        """Fits to at least 100 distinct normal images. `summary` then says how it went.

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
        from .training.fit import Settings, fit_model
        from .training.plan import Plan

        plan = Plan(minutes, epochs, started, Team.of_process_group() if distributed else ALONE)
        settings = Settings(
            self.size,
            self.seed,
            self.device,
            self.precision,
            self.n_id,
            self.compressor,
            self.vae,
            self.backbone,
            self.deduplicate,
        )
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

        model = replace(self._fitted(), precision=self.precision, deduplicate=self.deduplicate)
        with self._shielded():
            self._model = recalibrate(model, images, groups, refit=refit)
        return self

    def score_samples(self, images: Images, method: str = DEFAULT_METHOD) -> NDArray[np.float32]:
        """[N]; higher is more in-distribution."""
        return self._score(self._fitted(), images, method)

    def p_values(self, images: Images, method: str = DEFAULT_METHOD) -> NDArray[np.float64]:
        """[N], the share of normal images that score as low; uniform on normal images."""
        model = self._fitted()
        return _calibration_of(model).p_values(method, self._score(model, images, method))

    def is_ood(
        self, images: Images, alpha: float = DEFAULT_ALPHA, method: str = DEFAULT_METHOD
    ) -> NDArray[np.bool_]:
        """[N], whether the p-value is at most `alpha`, as it is for that share of normal images."""
        check_method(method)
        model = self._fitted()
        threshold = _calibration_of(model).threshold(method, alpha)
        return self._score(model, images, method) < threshold

    def explain(self, images: Images) -> Explanation:
        """A heat map, a p-value for each kind of evidence and a reason in words, for each image."""
        model = self._fitted()
        calibration = _calibration_of(model)
        parts = [
            [part.cpu() for part in model.suite.joint.evidence(batch)]
            for batch in self._batches(model, images)
        ]
        return explain(
            Evidence(*map(torch.cat, zip(*parts, strict=True))),
            model.suite.joint.kinds,
            calibration,
        )

    def scorer(self, method: str = DEFAULT_METHOD) -> Scorer:
        """A copy of one method's `nn.Module`: uint8 [B, C, H, W] of the model's shape -> [B]."""
        check_method(method)
        return deepcopy(self._fitted().suite.scorers[method])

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
        return _calibration_of(self._fitted())

    def save(self, path: StrPath) -> None:
        """Writes one safetensors file. A file already there is replaced only by a complete one."""
        save_model(self._fitted(), path)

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
        `vae` is needed if the detector was fitted with your own; its weights are overwritten.
        `backbone` is the new place of one that has moved.
        A later `fit` starts from a new default network, or else from `vae` with these weights,
        and should then be given `calibration` images that they have not seen."""
        detector = cls(device=device, vae=vae, backbone=backbone)
        with detector._shielded():
            model, detector.precision = load_model(path, detector.device, precision, vae, backbone)
        detector._model = model
        detector.size = model.suite.size
        if model.suite.backbone:
            detector.backbone = model.suite.backbone.origin.source
        detector.seed, detector.deduplicate = model.seed, model.deduplicate
        if isinstance(complexity := model.suite.complexity, Complexity):
            detector.n_id = complexity.n_id
        else:
            detector.compressor = complexity.compressor
        return detector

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

    def _score(self, model: Model, images: Images, method: str) -> NDArray[np.float32]:
        check_method(method)
        scorer = model.suite.scorers[method]
        # Neither shortcut suits another's network, which may wait for the GPU or keep tensors.
        own = type(model.vae) is VAE and not model.suite.backbone
        on_host = method in ("dec", "avoid") and not isinstance(model.suite.complexity, Complexity)
        replays = own and self.cuda_graphs and self.device.type == "cuda" and not on_host
        scores = []
        for batch in self._batches(model, images):
            with torch.inference_mode(own):
                scores.append(replayed(scorer, batch) if replays else scorer(batch))
        return torch.cat(scores).cpu().numpy()

    def _batches(self, model: Model, images: Images) -> Iterator[Tensor]:
        """At least one, if only an empty one."""
        shape = model.preprocessing
        size = BATCH_PIXELS[self.device.type] // (shape.height * shape.width)
        batch = None
        for batch in read_batches(images, shape, batch_size=size):
            yield send(batch.pixels, self.device)
        if batch is None:
            yield read_images(np.empty(0), shape).to(self.device)


def _calibration_of(model: Model) -> Calibration:
    if model.calibration is None:
        raise ValueError(
            "p-values need normal images that the VAE has never seen: "
            "pass them to fit(..., calibration=) or to calibrate()"
        )
    return model.calibration
