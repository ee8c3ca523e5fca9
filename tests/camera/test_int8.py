"""The backbone in int8."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from avoid_ext import Detector, example
from avoid_ext.models import backbone as backbones
from avoid_ext.models.backbone import Backbone
from avoid_ext.models.pretrained import load_pretrained
from avoid_ext.runtime.devices import has_int8
from avoid_ext.runtime.options import DEFAULT_BACKBONE
from tiny_backbones import save_network

CPU = torch.device("cpu")
PLATES = [example.plate(index)[0] for index in range(60)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("wide"), "wide")


@pytest.fixture(scope="module")
def fitted(folder):
    return Detector(backbone=folder, precision="int8", resolution=96, device="cpu").fit(PLATES[:20])


@pytest.mark.parametrize("fused", [True, False])
@torch.no_grad()
def test_hidden_states_stay_near_those_of_float32(folder, monkeypatch, fused):
    monkeypatch.setattr(backbones, "has_int8", lambda _: fused)
    levels = 255 * torch.rand(3, 3, 136, 88)
    found, wanted = (Backbone(load_pretrained(folder), CPU, x)(levels) for x in ("int8", "float32"))
    torch.testing.assert_close(found[1][0], wanted[1][0], rtol=0, atol=1e-4)
    for own, exact in zip((found[0], *found[1][1:]), (wanted[0], *wanted[1][1:]), strict=True):
        assert 1e-3 < (own - exact).norm() / exact.norm() < 0.02


def test_scores_do_not_depend_on_the_batch_and_survive_the_file(fitted, tmp_path):
    scores = fitted.score_samples(PLATES[20:27])
    fitted.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model", device="cpu")
    assert loaded.precision == "int8"
    alone = np.concatenate([loaded.score_samples(plate) for plate in PLATES[20:27]])
    np.testing.assert_allclose(alone, scores, atol=1e-3)


def test_verdicts_hold_on_a_machine_without_int8(fitted, tmp_path, monkeypatch):
    fitted.save(tmp_path / "model")
    monkeypatch.setattr(backbones, "has_int8", lambda _: False)
    found = Detector.load(tmp_path / "model", device="cpu").score_samples(PLATES[20:])
    wanted = fitted.score_samples(PLATES[20:])
    assert np.abs(found - wanted).mean() < 0.1 * wanted.std()


def test_auto_is_int8_for_the_default_backbone_alone(folder):
    other = load_pretrained(folder)
    assert Backbone(other, CPU, "auto").precision == "float32"
    default = replace(other, origin=replace(other.origin, source=DEFAULT_BACKBONE))
    assert Backbone(default, CPU, "auto").precision == ("int8" if has_int8(CPU) else "float32")


def test_other_networks_are_refused(tmp_path):
    with pytest.raises(ValueError, match="int8' is for DINOv2"):
        Detector(backbone=save_network(tmp_path, "resnet"), precision="int8").fit(PLATES[:6])
