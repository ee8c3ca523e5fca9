"""scikit-learn's conventions for an outlier detector.

Its base classes take a second to import, so they are followed here and not inherited.
"""

from __future__ import annotations

import inspect
import numbers
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from ..data import Images
    from .detections import Detections
    from .model import Model


class OutlierEstimator(ABC):
    """The constructor's arguments are the parameters, and each is an attribute of its name."""

    _model: Model | None = None
    _resolved: dict[str, tuple[Any, Any]]  # a parameter as it was given, and its attribute

    @abstractmethod
    def fit(self, images: Images, y: Any = None) -> Self: ...

    @abstractmethod
    def detect(self, images: Images, *, explain: bool = True) -> Detections: ...

    def predict(self, images: Images) -> NDArray[np.int64]:
        """[N]: -1 where `is_ood` flags an image by its default rule, and 1 elsewhere."""
        return np.where(self.detect(images, explain=False).is_ood, -1, 1)

    def decision_function(self, images: Images) -> NDArray[np.float64]:
        """[N], `score_samples` minus `offset_`: negative exactly where `predict` gives -1."""
        found = self.detect(images, explain=False)
        return found.scores.astype(np.float64) - found.threshold

    def fit_predict(self, images: Images, y: Any = None, **options: Any) -> NDArray[np.int64]:
        """`fit` with these options, and then `predict` on the same images.

        A detector is lenient with images that it was fitted to. `audit` is the call that finds the
        outliers within one set.
        """
        if isinstance(images, Iterator):
            raise TypeError("fit_predict reads the images twice, so give a list, not an iterator")
        return self.fit(images, y, **options).predict(images)

    @property
    def offset_(self) -> float:
        """The score below which `predict` gives -1: the tuned threshold, or that of alpha=0.05."""
        return self.detect([], explain=False).threshold

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The options as they were given: `device` may be None, though the attribute never is."""
        params = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        resolved = self._resolved.items()
        return params | {name: given for name, (given, used) in resolved if params[name] is used}

    def set_params(self, **params: Any) -> Self:
        """Changes options for the next `fit`. If one is refused, none changes.

        `channel_order` and `frame_step` also apply at once to a fitted detector.
        """
        present = self.get_params()
        if unknown := sorted(params.keys() - present.keys()):
            raise ValueError(f"invalid parameter {unknown[0]!r}; there are {', '.join(present)}")
        checked = type(self)(**present | params)
        vars(self).update({name: getattr(checked, name) for name in [*present, "_resolved"]})
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        texts = {name: _brief(value) for name, value in self.get_params().items()}
        changed = [f"{x}={text}" for x, text in texts.items() if text != repr(defaults[x].default)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(two_d_array=False, three_d_array=True, string=True)
        return Tags("outlier_detector", TargetTags(required=False), input_tags=inputs)

    def _remember(self, **given: Any) -> None:
        """`clone` wants the very objects back, also where the attribute holds what they mean."""
        kept = {name: x for name, x in given.items() if not isinstance(x, Iterator)}
        self._resolved = {name: (x, getattr(self, name)) for name, x in kept.items()}

    def _fitted(self) -> Model:
        if self._model is None:
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("this detector is not fitted; call fit() or Detector.load() first")
        return self._model


def check_ignored(y: Any) -> None:
    """Images or a budget in the place of the labels would be ignored as silently as labels are."""
    if isinstance(y, str | os.PathLike | numbers.Number) or getattr(y, "ndim", 0) > 2:
        raise TypeError(
            "the second argument of fit is scikit-learn's y, which is ignored; give other "
            "arguments by name, such as calibration= or minutes="
        )


def _brief(value: Any) -> str:
    """A network or a mask would take many lines."""
    return f"<{type(value).__name__}>" if "\n" in (text := repr(value)) else text
