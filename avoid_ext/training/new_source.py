"""Whether new calibration images come from the same source as the old ones, and are fit to be
used."""

import numpy as np

from ..calibration.conformal import Calibration, Scores
from ..calibration.drift import LEVEL, DriftTest
from ..calibration.thresholds import Rule, decide, default_alpha
from ..data.depth import DEEP, Window
from ..data.training import TrainingSource
from ..detection.model import Model
from ..runtime.options import DEFAULT_ALPHA

FEWEST = round(1 / DEFAULT_ALPHA) - 1
PROBE = 100  # images, which tell whether the source has changed
NEW_SOURCE = 0.5  # of them are flagged, so that a few bad images make no new source
NEW_SURPRISE = 2.0  # without a calibration to compare with: a typical image's mean, in nats
USUAL, MOVED = 0.3, 0.15  # median p-values, of a set that has not moved and of one that has
COPIES = 0.75  # of a set have the highest score there is
LEAK = "calibrating on them would raise the false-alarm rate"


def is_new_source(model: Model, scores: dict[str, Scores]) -> bool:
    if model.calibration is None:
        surprises = -np.stack([scores[name] for name in model.joint.names])
        return bool(np.median(surprises.mean(0)) > NEW_SURPRISE)
    calibration, joint = model.calibration, scores["joint"]
    alpha = default_alpha(calibration, "joint")
    if decide(calibration, "joint", joint, Rule(alpha)).is_ood.mean() > NEW_SOURCE:
        return has_drifted(calibration, joint, 0.1)
    # Kinds that weigh little in `joint` may see a change that it does not.
    medians = [np.median(calibration.p_values(name, scores[name])) for name in model.joint.names]
    enough = len(joint) >= PROBE and not model.summary.left_out
    return bool(enough and sum(median < MOVED for median in medians) > 1)


def has_drifted(calibration: Calibration, scores: Scores, level: float = LEVEL) -> bool:
    (test := DriftTest(calibration, "joint")).add(scores)
    return test.result().p_value < level


def refuse_copies(calibration: Calibration, scores: Scores) -> None:
    """A training image that was saved again has another fingerprint, but is in the memory bank."""
    normal = calibration.of("joint")
    telling = calibration.approximate and calibration.groups >= FEWEST
    if telling and np.mean(scores >= normal[-1]) - np.mean(normal == normal[-1]) > COPIES:
        raise ValueError(
            "these images score as high as the best training image did when it was left out, "
            f"so they seem to be copies of training images; {LEAK}"
        )


def refuse_strays(calibration: Calibration, scores: Scores, names: list[str]) -> None:
    """A few bad images among usual ones would set the threshold, and every defect would pass."""
    strays = scores < calibration.of("joint")[0]
    level = 0.1 if scores.min() < DriftTest(calibration, "joint").gross else LEVEL
    if not (0 < strays.mean() <= NEW_SOURCE and has_drifted(calibration, scores, level)):
        return
    usual = np.median(calibration.p_values("joint", rest := scores[~strays])) > USUAL
    if usual and not has_drifted(calibration, rest):
        worst = ", ".join(names[index] for index in scores.argsort()[: min(strays.sum(), 5)])
        raise ValueError(
            f"{strays.sum()} of these {len(scores)} images are far from normal, unlike the rest; "
            f"the worst: {worst}. Remove them or, if they are normal, give them to update() "
            "(calibrate --add)"
        )


def new_window(model: Model, source: TrainingSource) -> Window | None:
    """For 16-bit images that the model's window would clip, or squeeze into a few levels."""
    old, levels = model.preprocessing.window, source.survey.levels
    if old is None or (new := levels.window()) is None or (extremes := levels.extremes()) is None:
        return levels.window()
    low, high = extremes
    fits = old[0] <= low and high <= old[1] and 2 * (new[1] - new[0]) > old[1] - old[0]
    return None if fits else new


def is_other_depth(model: Model, source: TrainingSource) -> bool:
    """Whether the images have more than 8 bits and the model's had none, so that it reads none."""
    return model.preprocessing.window is None and source.survey.depths == {DEEP}
