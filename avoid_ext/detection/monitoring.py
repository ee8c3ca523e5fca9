"""`Detector.drift`: a stream of images, through `joint`, into the drift test."""

from ..calibration.drift import Drift, DriftTest
from ..calibration.repeats import signatures
from ..data import Images
from .inference import batches_for, measure
from .model import Model


def drift_of(model: Model, images: Images) -> Drift:
    test = DriftTest(model.required_calibration(), "joint")
    for batch in batches_for(model, images):
        measured = measure(model, batch, "joint", explain=True)
        assert measured.findings is not None
        surprises = dict(zip(model.joint.names, measured.findings.surprises.T, strict=True))
        test.add(measured.scores, signatures(batch.runs), surprises)
    return test.result()
