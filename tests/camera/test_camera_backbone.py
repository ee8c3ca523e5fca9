"""Camera images through a backbone: tiny random ones, and the default."""

import shutil

import numpy as np
import pytest
import torch

from avoid_ext import Detector, example
from avoid_ext.example.plates import DEFECTS
from avoid_ext.features import DenseBackboneFeatures
from avoid_ext.models.backbone import Backbone
from avoid_ext.models.pretrained import load_pretrained
from tiny_backbones import save_network


def extractor_of(folder):
    backbone = Backbone(load_pretrained(folder), torch.device("cpu"), "float32")
    assert backbone.takes_any_size()
    return DenseBackboneFeatures.of(backbone, zoom=1.0, exposure=None, varied=False)


@pytest.mark.parametrize(
    ("kind", "grid"),
    [("deeper", (6, 10)), ("classifier", (6, 10)), ("clip", (6, 10)), ("resnet", (3, 5))],
)
def test_each_family_keeps_the_aspect_ratio(tmp_path, kind, grid):
    images = torch.randint(256, (2, 3, 47, 82), dtype=torch.uint8)
    assert extractor_of(save_network(tmp_path, kind))(images)["patches"].shape[:3] == (2, *grid)


def test_unused_layers_are_dropped_and_change_nothing(tmp_path):
    extractor, levels = (
        extractor_of(save_network(tmp_path, "deeper")),
        255 * torch.rand(1, 3, 32, 40),
    )
    whole = Backbone(load_pretrained(tmp_path), torch.device("cpu"), "float32")(levels)[1]
    assert (extractor.patch_layers, len(whole)) == ((2, 3), 5)
    torch.testing.assert_close(extractor.backbone(levels)[1], whole[:4])


def test_a_model_with_its_backbone_inside_needs_nothing_else(train, good, tmp_path):
    folder = save_network(tmp_path / "network", "deeper")
    detector = Detector(device="cpu", backbone=folder, resolution=64).fit(train[:8])
    detector.save(tmp_path / "whole", with_backbone=True)
    shutil.rmtree(folder)
    Detector.load(tmp_path / "whole", device="cpu").save(tmp_path / "again")
    loaded, want = Detector.load(tmp_path / "again", device="cpu"), detector.score_samples(good[:3])
    assert (loaded.score_samples(good[:3]) == want).all()
    images = torch.from_numpy(good[:2, :55, :74]).permute(0, 3, 1, 2)
    exported = torch.export.export(loaded.scorer(), (images,)).module()
    torch.testing.assert_close(exported(images), loaded.scorer()(images), atol=1e-2, rtol=1e-3)


def test_without_a_network_the_error_names_both_remedies(train, clothes, quick, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    with pytest.raises(ValueError, match=r"dinov2-small.*give a folder.*backbone=None"):
        Detector().fit(train)
    assert "patch" not in quick(clothes[0][:100]).detect(clothes[1][:1]).evidence


def test_the_default_finds_every_defect_from_twenty_images(train, good):
    try:
        detector = Detector(resolution=224).fit(train[:20])
    except ValueError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip("the default backbone cannot be downloaded here")
    cases = [example.plate(500 + seed, defect) for defect in DEFECTS for seed in range(3)]
    found = detector.detect([image for image, _ in cases])
    assert found.is_ood.all()
    assert all((mask & truth).any() for mask, (_, truth) in zip(found.masks, cases, strict=True))
    assert detector.is_ood(good[:15] - np.uint8(1)).mean() <= 0.2
