import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from avoid_ext import Detector
from avoid_ext.formats.tensor_file import read_tensors, write_tensors
from avoid_ext.runtime.options import METHODS
from formats.freeze import FOLDER

MEANS = "joint.kinds.2.density.means"


def rewrite(source, target, change):
    """`change(tensors, settings)`, under a checksum that is right again."""
    tensors, settings = read_tensors(source, "model")
    change(tensors, settings)
    write_tensors(target, "model", tensors, settings)


def rewrite_unchecked(source, target, change):
    with safe_open(source, "pt") as file:
        settings = json.loads(file.metadata()["avoid_ext"])
    change(tensors := {name: x.clone() for name, x in load_file(source).items()}, settings)
    save_file(tensors, target, {"avoid_ext": json.dumps(settings)})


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
    copies = clothes[1][:20].repeat(4, 1, 1, 1)
    assert (
        Detector.load(tmp_path / "model").calibrate(copies, refit=False).summary.calibration == 80
    )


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
        (
            lambda: rewrite_unchecked(model_file, path, lambda _, x: x.update(format_version=99)),
            "format 99.*upgrade",
        ),
        (lambda: rewrite_unchecked(model_file, path, lambda _, x: x.update(seed=7)), "checksum"),
        (lambda: rewrite(model_file, path, lambda x, _: x.pop(MEANS)), "damaged.*density.means"),
        (lambda: rewrite(model_file, path, lambda x, _: x.pop("calibration.php")), "damaged.*php"),
        (
            lambda: rewrite(model_file, path, lambda _, x: x["joint"].update(type="later")),
            "component of type 'later'",
        ),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            Detector.load(path)


@pytest.fixture(params=["format 1", "today's"])
def any_format(request, model_file):
    """A file, and how to change it without being caught by a checksum."""
    if request.param == "format 1":
        return FOLDER / "1" / "plain.safetensors", rewrite_unchecked
    return model_file, rewrite


def test_a_file_whose_end_is_zeroed(any_format, tmp_path):
    content = any_format[0].read_bytes()
    (tmp_path / "model").write_bytes(content[: -len(content) // 10].ljust(len(content), b"\0"))
    with pytest.raises(ValueError, match="is damaged"):
        Detector.load(tmp_path / "model")


def test_any_flipped_bit_is_noticed(model_file, tmp_path):
    content, random = bytearray(model_file.read_bytes()), np.random.default_rng(0)
    header = 8 + int.from_bytes(content[:8], "little")
    for place in [*random.integers(header - 8, size=30), *random.integers(len(content), size=10)]:
        content[place] ^= 1
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(ValueError, match=r"damaged|not an avoid_ext model|upgrade"):
            Detector.load(tmp_path / "model")
        content[place] ^= 1


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
@pytest.mark.parametrize("name", ["vae.stem.weight", "prior.head.0.bias", "calibration.joint"])
def test_weights_that_are_not_finite(any_format, tmp_path, name, value):
    source, change = any_format
    change(source, tmp_path / "model", lambda tensors, _: tensors[name].view(-1)[0].fill_(value))
    with pytest.raises(ValueError, match=f"NaN or infinity in {name}"):
        Detector.load(tmp_path / "model")


@pytest.mark.parametrize(
    "sizes", [{"latent": 10**12}, {"widths": [10**6] * 3}, {"widths": [4] * 10**5}], ids=list
)
def test_sizes_that_the_file_cannot_hold_are_not_allocated(any_format, tmp_path, sizes):
    def inflate(_, settings):
        (settings.get("architecture") or settings["vae"]["config"]).update(sizes)

    source, change = any_format
    change(source, tmp_path / "model", inflate)
    with pytest.raises(ValueError, match=r"damaged.*(size mismatch|more layers)"):
        Detector.load(tmp_path / "model")


def test_a_model_with_nan_is_not_saved(detector, tmp_path):
    broken = deepcopy(detector)
    broken._model.networks.vae.stem.bias[0] = torch.nan
    with pytest.raises(ValueError, match=r"NaN or infinity in vae\.stem\.bias"):
        broken.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
