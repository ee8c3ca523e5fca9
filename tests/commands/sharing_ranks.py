"""For torchrun: fits to camera images alone and together, and counts the extractor's images."""

import numpy as np
import pytest

from avoid_ext import Detector, example
from avoid_ext.features import FilterBankFeatures
from avoid_ext.runtime.process_group import launched

plates, seen = np.stack([example.plate(seed)[0] for seed in range(12)]), []
features_of = FilterBankFeatures.features_of
FilterBankFeatures.features_of = lambda self, x: seen.append(len(x)) or features_of(self, x)


def fit(images, **options):
    seen.clear()
    detector = Detector(device="cpu", backbone=None, resolution=160, methods=())
    return detector.fit(images[:7], calibration=images[7:], epochs=1, **options), sum(seen)


with launched("cpu") as (processes, _):
    (alone, passes), (shared, own_passes) = fit(plates), fit(plates, distributed=True)
    assert sum(processes.gather(own_passes)) == passes
    assert own_passes < 0.8 * passes
    for name, scores in alone.calibration.scores.items():
        np.testing.assert_allclose(shared.calibration.scores[name], scores, rtol=1e-4, atol=1e-4)
    with pytest.raises(ValueError, match="the same images"):
        fit(plates[processes.rank :], distributed=True)
