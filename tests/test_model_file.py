import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from avoid_ext import Detector
from avoid_ext.methods import METHODS


def rewrite(source, target, drop=None, **settings):
    with safe_open(source, "pt") as file:
        header = json.loads(file.metadata()["avoid_ext"]) | settings
    tensors = {name: value for name, value in load_file(source).items() if name != drop}
    save_file(tensors, target, {"avoid_ext": json.dumps(header)})


def test_a_loaded_detector_is_the_saved_one(detector, model_file, clothes, tmp_path):
    loaded, images = Detector.load(model_file, device="cpu"), clothes[1][:20]
    for method in METHODS:
        assert (
            loaded.score_samples(images, method) == detector.score_samples(images, method)
        ).all()
        assert (loaded.p_values(images, method) == detector.p_values(images, method)).all()
    assert (loaded.explain(images).maps == detector.explain(images).maps).all()
    assert loaded.summary.facts() == detector.summary.facts()
    assert loaded.summary.oddest == ()
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == model_file.read_bytes()


def test_the_window_for_16_bit_images_is_saved(clothes, tmp_path):
    images = clothes[0][:130, 0].numpy().astype(np.uint16) * 2 + 300
    detector = Detector(size=8, device="cpu").fit(images[:120], epochs=1)
    detector.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model", device="cpu")
    assert loaded.preprocessing.window[1] < 1000
    assert (loaded.score_samples(images[120:]) == detector.score_samples(images[120:])).all()


def test_a_loaded_detector_counts_copies_as_it_was_told_to(clothes, tmp_path):
    fitted = Detector(size=8, device="cpu", deduplicate=np.False_).fit(clothes[0][:120], epochs=1)
    fitted.save(tmp_path / "model")
    copies = clothes[1][:10].repeat(8, 1, 1, 1)
    assert Detector.load(tmp_path / "model").calibrate(copies).summary.calibration == 80


@pytest.mark.parametrize("keep", [0, 5, 2000, -1])
def test_a_truncated_file(model_file, tmp_path, keep):
    (tmp_path / "model").write_bytes(model_file.read_bytes()[:keep])
    with pytest.raises(ValueError, match="truncated or is not an avoid_ext model"):
        Detector.load(tmp_path / "model")


def test_foreign_newer_and_damaged_files(model_file, tmp_path):
    path = tmp_path / "model"
    with pytest.raises(FileNotFoundError):
        Detector.load(path)
    for write, message in [
        (lambda: torch.save({"weight": torch.ones(1)}, path), "is not an avoid_ext model"),
        (lambda: save_file({"weight": torch.ones(1)}, path), "but not an avoid_ext model"),
        (lambda: rewrite(model_file, path, format_version=99), "format 99.*upgrade"),
        (lambda: rewrite(model_file, path, drop="normality.tone.means"), "damaged.*tone.means"),
        (lambda: rewrite(model_file, path, drop="calibration.php"), "damaged.*php"),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            Detector.load(path)


def test_a_model_with_nan_is_not_saved(detector, tmp_path):
    broken = deepcopy(detector)
    broken._model.suite.vae.stem.bias[0] = torch.nan
    with pytest.raises(ValueError, match=r"NaN in vae\.stem\.bias"):
        broken.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
