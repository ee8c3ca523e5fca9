"""Tiny random backbones for everything around them, and a real one for what it sees."""

import json
import shutil
import subprocess
import sys
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from avoid_ext import Detector
from avoid_ext.evidence.estimators import MemoryBank
from avoid_ext.features import BackboneFeatures
from avoid_ext.models.backbone import Backbone
from avoid_ext.models.pretrained import load_pretrained
from avoid_ext.runtime import devices
from avoid_ext.runtime.options import METHODS
from false_alarms import assert_promised
from tiny_backbones import save_network

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def backed(folder, clothes):
    detector = Detector(size=12, device="cpu", backbone=folder)
    return detector.fit(clothes[0][:150], epochs=1, calibration=clothes[0][500:1500])


@pytest.fixture
def saved(backed, tmp_path):
    backed.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("kind", "embedding", "patches"),
    [
        ("dinov2", 32, (6, 6, 16)),
        ("classifier", 32, (6, 6, 16)),
        ("clip", 32, (6, 6, 16)),
        ("resnet", 32, (3, 3, 24)),
    ],
)
def test_features_of_each_family(tmp_path, clothes, kind, embedding, patches, precision):
    first, again = (load_pretrained(save_network(tmp_path, kind)) for _ in range(2))
    assert first.origin == again.origin
    features = BackboneFeatures.of(Backbone(first, CPU, precision))(clothes[1][:2])
    assert [part.shape for part in features.values()] == [(2, embedding), (2, *patches)]


def test_pixels_are_prepared_as_the_backbones_own_processor_does(folder):
    image = torch.randint(256, (1, 3, 48, 48), dtype=torch.uint8)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt")
    want = transformers.AutoModel.from_pretrained(folder)(**inputs).pooler_output
    found = BackboneFeatures.of(Backbone(load_pretrained(folder), CPU, "float32"))(image)[
        "embedding"
    ]
    assert_close(found[:, :16], want, atol=1e-4, rtol=0)


def test_the_backbone_sees_more_than_the_vaes_thumbnail(backed, clothes):
    assert (backed.preprocessing.height, backed.scorer("elbo").vae.shape) == (28, (1, 12, 12))
    explanation = backed.explain(clothes[1][:3])
    assert explanation.maps.shape == (3, 28, 28)
    assert list(explanation.p_values)[-3:] == ["meaning", "patch", "colour"]


@pytest.mark.parametrize(("shape", "read_at"), [((60, 40), (48, 40)), ((9, 9), (16, 16))])
def test_images_are_read_at_the_backbones_size_at_most(folder, shape, read_at):
    images = iter(torch.randint(256, (100, 1, *shape), dtype=torch.uint8))
    with pytest.warns(UserWarning, match="longer than minutes=0.001"):
        detector = Detector(size=16, device="cpu", backbone=folder).fit(images, minutes=0.001)
    assert (detector.preprocessing.height, detector.preprocessing.width) == read_at


@pytest.mark.parametrize("method", METHODS)
def test_the_false_alarm_rate_holds(backed, clothes, method):
    assert backed.is_ood(clothes[1], 0.1, method).mean() == pytest.approx(0.1, abs=0.04)


def test_a_score_depends_on_neither_the_batch_nor_the_interface(backed, clothes):
    images = clothes[1][:70]
    scores = backed.score_samples(images)
    assert np.allclose(backed.score_samples(images[66:67]), scores[66], atol=1e-3)
    assert (backed.scorer()(images).numpy() == scores).all()
    assert backed.score_samples(images[:0]).shape == (0,)
    exported = torch.export.export(backed.scorer(), (images[:3],)).module()
    assert np.allclose(exported(images[:3]), scores[:3], atol=1e-3)


def test_a_fit_repeats(backed, folder, clothes, saved, tmp_path):
    again = Detector(size=12, device="cpu", backbone=folder)
    again.fit(clothes[0][:150], epochs=1, calibration=clothes[0][500:1500]).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


def test_calibrating_learns_the_new_normal(saved, digits, clothes):
    detector = Detector.load(saved, device="cpu").calibrate(digits[:200])
    assert_promised(detector, digits[200:], at_most=True)
    assert detector.is_ood(clothes[1][:100]).mean() > 0.9
    assert len(detector.scorer().kinds[-3].bank.bank) == 100


def test_a_moved_backbone_is_accepted_and_another_refused(backed, saved, folder, clothes, tmp_path):
    want = backed.score_samples(clothes[1][:5])
    transformers.AutoModel.from_pretrained(folder).save_pretrained(tmp_path / "moved")
    shutil.copy(folder / "preprocessor_config.json", tmp_path / "moved")
    for place in (None, tmp_path / "moved"):
        loaded = Detector.load(saved, device="cpu", backbone=place)
        assert (loaded.score_samples(clothes[1][:5]) == want).all()
        assert loaded.backbone == str(place or folder)

    changed = shutil.copytree(folder, tmp_path / "changed")
    settings = json.loads((changed / "config.json").read_text())
    (changed / "config.json").write_text(json.dumps(settings | {"layer_norm_eps": 0.01}))
    with pytest.raises(ValueError, match="other weights or settings"):
        Detector.load(saved, backbone=changed)

    weights = load_file(tmp_path / "moved" / "model.safetensors")
    weights = {name: weight.clone() for name, weight in weights.items()}
    weights["layernorm.bias"][3] += 1e-3
    save_file(weights, tmp_path / "moved" / "model.safetensors")
    with pytest.raises(ValueError, match="has other weights"):
        Detector.load(saved, backbone=tmp_path / "moved")


def test_a_model_and_its_backbone_move_together(saved, folder, clothes, backed, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "plant" / "networks" / "tiny")
    Detector.load(saved, backbone=copy).save(tmp_path / "plant" / "model")
    assert str(tmp_path).encode() not in (tmp_path / "plant" / "model").read_bytes()
    moved = (tmp_path / "plant").rename(tmp_path / "elsewhere")
    loaded = Detector.load(moved / "model", device="cpu")
    assert (loaded.score_samples(clothes[1][:5]) == backed.score_samples(clothes[1][:5])).all()


def test_bfloat16_scores_alike(backed, saved, clothes, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    loaded = Detector.load(saved, device="cpu", precision="bfloat16")
    found, want = (one.p_values(clothes[1][:200]) for one in (loaded, backed))
    assert 0 < np.abs(found - want).mean() < 0.03


def test_what_cannot_be_a_backbone(folder, model_file, tmp_path):
    with pytest.raises(ValueError, match="fitted without a backbone"):
        Detector.load(model_file, backbone=folder)
    with pytest.raises(ValueError, match=r"not a folder, and cannot be fetched.*--backbone"):
        load_pretrained(tmp_path / "nowhere")

    copy = shutil.copytree(folder, tmp_path / "copy")
    settings = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(settings | {"num_hidden_layers": 3}))
    with pytest.raises(ValueError, match="lacks weights"):
        load_pretrained(copy)

    torch.save(load_file(copy / "model.safetensors"), copy / "adapter_model.bin")
    pickled = {"transformers_weights": "adapter_model.bin"}
    (copy / "config.json").write_text(json.dumps(settings | pickled))
    with pytest.raises(ValueError, match="cannot use"):
        load_pretrained(copy)
    with pytest.raises(ValueError, match="its output is random"):
        load_pretrained(save_network(tmp_path / "masked", "masked"))

    (copy / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Own", "AutoModel": "own.Own"}}
    (copy / "config.json").write_text(json.dumps(settings | own))
    with pytest.raises(ValueError, match=r"cannot use.*custom code"):
        load_pretrained(copy)
    assert not (tmp_path / "ran").exists()

    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"no \.safetensors"):
        load_pretrained(copy)


def test_a_network_that_wants_bgr_is_refused(tmp_path):
    sizes = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 1}
    transformers.MobileViTModel(transformers.MobileViTConfig(**sizes)).save_pretrained(tmp_path)
    transformers.MobileViTImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="takes its colours as BGR"):
        BackboneFeatures.of(Backbone(load_pretrained(tmp_path), CPU, "float32"))


def test_a_network_with_its_channels_last_is_refused(tmp_path):
    timm = pytest.importorskip("timm")
    name, sizes = "swin_tiny_patch4_window7_224", {"embed_dim": 24, "depths": [1] * 4}
    network = timm.create_model(name, **sizes)
    config = {"architecture": name, "pretrained_cfg": network.pretrained_cfg, "model_args": sizes}
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_classes": 1000}))
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="has the channels last"):
        BackboneFeatures.of(Backbone(load_pretrained(tmp_path), CPU, "float32"))


def test_a_cache_without_the_processors_file_is_completed(folder, tmp_path, monkeypatch):
    cached = shutil.copytree(folder, tmp_path / "abc123", ignore=shutil.ignore_patterns("pre*"))
    requests = []

    def download(name, *, revision, allow_patterns, local_files_only=False):
        if not local_files_only:
            requests.append((name, revision))
            shutil.copy(folder / "preprocessor_config.json", cached)
        return cached

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    for _ in range(2):
        origin = load_pretrained("maker/network@v2").origin
        assert (origin.source, origin.revision) == ("maker/network", "abc123")
    assert requests == [("maker/network", "v2")]


@pytest.mark.parametrize(("gated", "advice"), [(True, "accept its terms"), (False, "OFFLINE")])
def test_a_download_that_fails_says_why(monkeypatch, gated, advice):
    def download(*_, **__):
        raise GatedRepoError("401", response=Mock()) if gated else FileNotFoundError()

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", not gated)
    with pytest.raises(ValueError, match=advice):
        load_pretrained("maker/network")


def test_nothing_is_imported_without_a_backbone(model_file):
    code = f"""
import sys, torch, avoid_ext.training.fit
avoid_ext.Detector.load({str(model_file)!r}).explain(torch.zeros(1, 28, 28).byte())
print(sorted({{"transformers", "huggingface_hub"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_bfloat16_resolves_distances_near_zero():
    bank = torch.nn.functional.normalize(1 + 0.05 * torch.randn(500, 384))
    memory, features = MemoryBank(centre=torch.zeros(384), bank=bank[100:], nearest=1), bank[:100]
    want = memory(features)
    assert want.max() < 0.004  # the spacing of bfloat16 below 1
    assert_close(memory(features.bfloat16()), want, rtol=0, atol=6e-4)
