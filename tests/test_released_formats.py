"""A model that an earlier release saved must open whole, and give the answers that it gave then."""

import numpy as np
import pytest
from torch.testing import assert_close

from avoid_ext import Detector
from avoid_ext.tensor_file import FORMAT_VERSION, read_tensors
from formats.freeze import FOLDER, answers

models = pytest.mark.parametrize("name", ["plain", "backed"])


def load(version, name):
    stem = FOLDER / str(version) / name
    backbone = stem.with_name("network") if name == "backed" else None
    return stem, Detector.load(stem.with_suffix(".safetensors"), device="cpu", backbone=backbone)


@models
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_the_answers_are_those_of_its_release(version, name):
    stem, detector = load(version, name)
    with np.load(stem.with_suffix(".npz")) as kept:
        found = answers(detector, kept["images"])
        for key in set(kept) - {"images"}:
            np.testing.assert_allclose(found[key], kept[key], rtol=1e-4, atol=5e-3, err_msg=key)


@models
def test_what_is_saved_has_not_changed_without_a_new_version(name, tmp_path):
    stem, detector = load(FORMAT_VERSION, name)
    detector.save(tmp_path / "again")
    tensors, settings = read_tensors(tmp_path / "again", "model")
    kept_tensors, kept_settings = read_tensors(stem.with_suffix(".safetensors"), "model")
    if name == "backed":  # where the network is now, and how this processor rounds its response
        for key in ("source", "response"):
            settings["backbone"][key] = kept_settings["backbone"][key]
    assert_close(tensors, kept_tensors, rtol=0, atol=0)
    assert settings == kept_settings
