"""A model that an earlier release saved must open whole, and give the answers that it gave then."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from avoid_ext import Detector
from avoid_ext.scorers import compression
from avoid_ext.tensor_file import FORMAT_VERSION, read_tensors
from formats.freeze import FOLDER, OwnVAE, answers

pytestmark = pytest.mark.parametrize(
    "name", ["plain", "backed-by-transformer", "backed-by-convolutions"]
)
versions = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def load(version, name):
    stem = FOLDER / str(version) / name
    return stem, Detector.load(
        stem.with_suffix(".safetensors"),
        device="cpu",
        vae=OwnVAE() if name == "backed-by-convolutions" else None,
        backbone=stem if stem.is_dir() else None,
    )


@versions
def test_the_answers_are_those_of_its_release(version, name, monkeypatch):
    """File lengths depend on Pillow's build, so the kept ones stand in for them."""
    stem, detector = load(version, name)
    with np.load(stem.with_suffix(".npz")) as kept:
        monkeypatch.setattr(compression, "file_bits", lambda *_: torch.from_numpy(kept["bits"]))
        found = answers(detector, kept["images"])
        for key in sorted(set(kept) - {"images", "seen", "bits"}):
            np.testing.assert_allclose(found[key], kept[key], rtol=1e-4, atol=5e-3, err_msg=key)


@versions
def test_it_still_knows_its_training_images(version, name):
    stem, detector = load(version, name)
    with np.load(stem.with_suffix(".npz")) as kept, pytest.raises(ValueError, match="fitt"):
        detector.calibrate(kept["seen"])


def test_what_is_saved_has_not_changed_without_a_new_version(name, tmp_path):
    stem, detector = load(FORMAT_VERSION, name)
    detector.save(tmp_path / "again")
    tensors, settings = read_tensors(tmp_path / "again", "model")
    kept_tensors, kept_settings = read_tensors(stem.with_suffix(".safetensors"), "model")
    if settings["backbone"]:  # where the network is now, and how this processor rounds its response
        for key in ("source", "response"):
            settings["backbone"][key] = kept_settings["backbone"][key]
    assert_close(tensors, kept_tensors, rtol=0, atol=0)
    assert settings == kept_settings
