"""The detector on an emulated accelerator. test_accelerator.py runs this in a process of its
own."""

import warnings

import numpy as np
import pytest
import torch
from emulated import DEVICE, calls, traits
from torch import nn

from avoid_ext import Detector, audit, example
from avoid_ext.models import VAE, Architecture
from avoid_ext.runtime.options import METHODS
from avoid_ext.scorers import base
from avoid_ext.training import Budget, Subset, train_vae
from avoid_kernels import dispatch
from tiny_backbones import save_network

SMALL = Architecture(latent=6, widths=(8, 8))
TRAIN, TEST = (x[..., 4:24, 4:24] for x in example.clothes())
TRAIN, TEST = TRAIN[:240].clone(), TEST[:30].clone()
TRAIN[::4] = TRAIN[0]  # an idle belt
SEEN = torch.cat([TRAIN[:20], TEST])


@pytest.fixture(autouse=True)
def plain(monkeypatch):
    monkeypatch.setattr(dispatch, "_obstacles", {DEVICE: "there are none"})
    for name, value in {"kernels": False, "apple": False, "most_values": None}.items():
        monkeypatch.setattr(traits, name, value)
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.fixture(params=["cuda", "apple"])
def like(request, plain):
    """CUDA with its kernels and a caller who has enabled TF32, or Apple's MPS with none."""
    traits.kernels, traits.apple = request.param == "cuda", request.param == "apple"
    if traits.kernels:
        dispatch._obstacles[DEVICE] = None
        torch.set_float32_matmul_precision("high")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    Detector(device="cpu", vae=VAE(1, 20, 20, SMALL)).fit(TRAIN, epochs=4).save(path)
    return path


class Gram(nn.Module):
    def forward(self, rows):
        return rows @ rows.mT + torch.bmm(rows, rows.mT)


def error(found, wanted):
    return np.abs(found - wanted).max() / wanted.std()


def use_in_every_way(detector, new, more, path):
    """`more` is enough to calibrate on."""
    assert detector.device == DEVICE
    detector.update(new[:2])
    with warnings.catch_warnings(action="ignore"):
        detector.calibrate(more, refit=False)
    detector.save(path)
    loaded, on_cpu = Detector.load(path), Detector.load(path, device="cpu")
    assert loaded.device == DEVICE
    for method in detector.fitted_methods:
        wanted = on_cpu.score_samples(new, method)
        assert error(loaded.score_samples(new, method), wanted) < 1e-3, method
    found = loaded.detect(torch.as_tensor(new[:3]).to(DEVICE), 0.5)
    assert len(found.reasons) == len(found.maps) == len(found.boxes) == 3
    assert found.masks[0].shape == found.maps[0].shape
    assert loaded.explain(new[:1]).maps.shape[0] == 1
    assert len(loaded.score_samples(new[:0])) == 0
    assert 0 < loaded.drift(torch.as_tensor(more).to(DEVICE)).p_value <= 1


def test_thumbnails(like, tmp_path):
    detector = Detector(vae=VAE(1, 20, 20, SMALL)).fit(
        TRAIN.to(DEVICE), epochs=1, checkpoint=tmp_path / "state"
    )
    assert detector.fitted_methods == METHODS
    assert all(abs(x).max() < 1e30 for x in detector.calibration.scores.values())
    assert detector.is_ood(torch.randint_like(TEST, 256)).all()
    use_in_every_way(detector, SEEN, TEST.flip(3), tmp_path / "model")


@pytest.mark.parametrize("backbone", [False, True])
def test_camera_images(like, backbone, tmp_path):
    network = save_network(tmp_path / "network") if backbone else None
    plates = np.stack([example.plate(seed)[0][::2, ::2] for seed in range(31)])
    region = np.pad(np.ones((8, 8), bool), 1)
    detector = Detector(backbone=network, resolution=80, region=region).fit(plates[:5])
    new = np.concatenate([plates[5:9], 255 - plates[9:11]])
    use_in_every_way(detector, new, plates[11:], tmp_path / "model")


def test_audit(like):
    assert len(audit(TRAIN[:100]).scores) == 100


def test_plain_calls_take_the_device_and_warn_once(file):
    dispatch._obstacles.clear()
    with pytest.warns(UserWarning, match="without its kernels.*none for emulated.*slower") as seen:
        detectors = [Detector(), Detector.load(file)]
    assert len(seen) == 1
    with warnings.catch_warnings(action="error"):
        detectors[1].score_samples(TEST, "avoid")
    assert [one.device for one in detectors] == [DEVICE, DEVICE]


def test_tf32_would_break_the_promise_but_stays_finite(file, monkeypatch):
    torch.set_float32_matmul_precision("high")
    wanted, loaded = Detector.load(file, device="cpu").score_samples(SEEN), Detector.load(file)
    kept = error(loaded.score_samples(SEEN), wanted)
    assert torch.get_float32_matmul_precision() == "high"
    monkeypatch.setattr(base, "full_precision", lambda device: torch.no_grad())
    unguarded = error(loaded.score_samples(SEEN), wanted)
    assert kept < 1e-3 < unguarded < 1


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv1d(4, 2, 3, padding="valid"),
        lambda: nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(1, 2), groups=2),
        lambda: nn.Conv2d(4, 6, 3, 2, 1, bias=False, padding_mode="reflect"),
        lambda: nn.ConvTranspose2d(4, 6, 3, (2, 3), 1, (1, 2), groups=2, dilation=2),
        lambda: nn.Linear(9, 5),
        lambda: Gram(),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_anyone_s_layers_score_in_float32(layer):
    torch.set_float32_matmul_precision("high")
    layer, maps = layer(), torch.randn(4, 4, 9)
    wanted = layer(maps).detach()
    layer.to(DEVICE)
    with base.scoring(DEVICE):
        found = layer(maps.to(DEVICE)).cpu()
    torch.testing.assert_close(found, wanted, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x[:, 0],
        lambda x: x[0, 0, :, :, None],
        lambda x: (x / 255).half(),
        lambda x: torch.cat([x, x.flip(2), x.flip(3)], 1).movedim(1, 3) / 255,
        lambda x: x.repeat(1, 1, 3, 2)[..., :53, :17],
    ],
)
def test_tensors_stay_on_the_device(file, form):
    loaded, images = Detector.load(file, channel_order="bgr"), form(TEST)
    wanted, sent = loaded.score_samples(images), images.to(DEVICE)
    calls.clear()
    assert np.array_equal(loaded.score_samples(sent), wanted)
    assert calls["out"] <= wanted.nbytes + 8  # the scores, and the range of floats


def test_tensors_are_refused_as_on_the_cpu(file):
    with pytest.raises(ValueError, match="look normalised"):
        Detector.load(file).score_samples((TEST / 128 - 1).to(DEVICE))


def test_scoring_retries_with_smaller_chunks(file):
    loaded = Detector.load(file)
    wanted = [loaded.score_samples(TEST, method) for method in ("joint", "avoid")]
    traits.most_values = 5 * 9 * 20 * 20
    for method, scores in zip(("joint", "avoid"), wanted, strict=True):
        assert error(loaded.score_samples(TEST, method), scores) < 1e-4
    traits.most_values = 100
    with pytest.raises(torch.OutOfMemoryError):
        loaded.score_samples(TEST)


def test_a_fit_s_features_retry_with_smaller_chunks():
    traits.most_values = 40 * 9 * 20 * 20
    Detector(vae=VAE(1, 20, 20, SMALL), methods=()).fit(TRAIN, epochs=1)


def test_training_retries_with_smaller_pieces():
    def loss(most_values):
        traits.most_values, images = most_values, Subset.of(TRAIN[:64], DEVICE)
        return train_vae(VAE(1, 20, 20, SMALL).to(DEVICE), images, images, Budget(steps=3)).loss

    assert loss(20 * 9 * 20 * 20) == pytest.approx(loss(None), rel=1e-4)
