"""A model that an earlier release saved must open whole, and give the answers that it gave then."""

import numpy as np
import pytest
import torch

from avoid_ext import Detector
from avoid_ext.models.component import TYPES
from avoid_ext.scorers import compression
from formats.freeze import FOLDER, OwnVAE, answers_anywhere

pytestmark = pytest.mark.parametrize(
    ("version", "name"),
    [(path.parent.name, path.stem) for path in sorted(FOLDER.glob("[0-9]*/*.safetensors"))],
)


def load(version, name):
    stem = FOLDER / str(version) / name
    return stem, Detector.load(
        stem.with_suffix(".safetensors"),
        device="cpu",
        vae=OwnVAE() if name == "backed-by-convolutions" else None,
        backbone=stem if stem.is_dir() else None,
    )


def test_the_answers_are_those_of_its_release(version, name, monkeypatch):
    """File lengths depend on Pillow's build, so the kept ones stand in for them."""
    stem, detector = load(version, name)
    with np.load(stem.with_suffix(".npz")) as kept:
        monkeypatch.setattr(compression, "file_bits", lambda *_: torch.from_numpy(kept["bits"]))
        found = answers_anywhere(detector, kept["images"])
        for key in sorted(set(kept) - {"images", "seen", "bits"}):
            np.testing.assert_allclose(found[key], kept[key], rtol=1e-4, atol=5e-3, err_msg=key)


def test_it_still_knows_its_training_images(version, name):
    stem, detector = load(version, name)
    with np.load(stem.with_suffix(".npz")) as kept, pytest.raises(ValueError, match="fitt"):
        detector.calibrate(kept["seen"].repeat(2, 0))


def test_saving_it_again_loses_nothing(version, name, tmp_path):
    stem, detector = load(version, name)
    detector.save(tmp_path / "again")
    again = Detector.load(tmp_path / "again", device="cpu", vae=detector.vae)
    with np.load(stem.with_suffix(".npz")) as kept:
        np.testing.assert_equal(
            answers_anywhere(again, kept["images"]), answers_anywhere(detector, kept["images"])
        )
    assert again.summary == detector.summary


def test_no_default_of_the_code_decides_a_score(version, name, monkeypatch):
    def scores():
        stem, detector = load(version, name)
        with np.load(stem.with_suffix(".npz")) as kept:
            return answers_anywhere(detector, kept["images"])

    want = scores()
    for component in TYPES.values():
        for field in set(component.field_names) & set(vars(component)):
            monkeypatch.setattr(component, field, object())
    monkeypatch.setattr(compression, "LEVELS", {"jpeg": 5, "png": 1})
    np.testing.assert_equal(scores(), want)
