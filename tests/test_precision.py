import numpy as np
import pytest
import torch
from torch.testing import assert_close

from avoid_ext import Detector
from avoid_ext.faults import apply_fault
from avoid_ext.models import VAE, Architecture, for_scoring
from avoid_ext.models.linear import linear
from avoid_ext.report.metrics import measure
from avoid_ext.runtime import devices


@pytest.fixture
def anywhere(monkeypatch):
    """Emulated where the processor has no bfloat16, which is slow but gives the same numbers."""
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("method", ["joint", "avoid"])
def test_bfloat16_decides_as_float32_does(detector, model_file, clothes, method):
    normal = clothes[1][:300]
    pair = detector, Detector.load(model_file, device="cpu", precision="bfloat16")
    want, found = (one.p_values(normal, method) for one in pair)
    assert 0 < np.abs(found - want).mean() < 0.01
    assert (found <= 0.05).mean() == pytest.approx((want <= 0.05).mean(), abs=0.01)
    outliers = apply_fault("upside down", normal)
    want, found = (
        measure(one.score_samples(normal, method), one.score_samples(outliers, method)).auroc
        for one in pair
    )
    assert found == pytest.approx(want, abs=0.2)


@torch.no_grad()
def test_the_head_keeps_more_than_bfloat16s_digits():
    """Rounded, these weights would cancel, and move every pixel's mean by a third of its scale."""
    vae, z = VAE(1, 8, 8, Architecture(components=1)), torch.zeros(1, 200)
    vae.last.weight.zero_(), vae.last.bias.fill_(1)
    vae.head.weight.zero_()[1, :2, 0, 0] = torch.tensor([1 + 2**-10, -1])
    vae.head.bias.copy_(torch.tensor([0, 0, -6]))
    images = torch.full((1, 1, 8, 8), 129, dtype=torch.uint8)
    reduced = for_scoring(vae, "bfloat16")
    assert (reduced.decode(z)[:, 1] == 2**-10).all()
    assert reduced.log_prob(z, images) == vae.log_prob(z, images)


@pytest.mark.usefixtures("anywhere")
def test_the_file_keeps_float32_weights(model_file, tmp_path):
    Detector.load(model_file, device="cpu", precision="bfloat16").save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == model_file.read_bytes()


@pytest.mark.usefixtures("anywhere")
def test_a_file_opens_in_the_precision_of_its_last_calibration(model_file, clothes, tmp_path):
    detector = Detector.load(model_file, device="cpu", precision="bfloat16")
    detector.calibrate(clothes[1][:20]).save(tmp_path / "again")
    assert Detector.load(tmp_path / "again", device="cpu").precision == "bfloat16"
    assert Detector.load(tmp_path / "again", precision="float32").precision == "float32"


@pytest.mark.usefixtures("anywhere")
def test_a_bfloat16_fit_trains_saves_and_traces(clothes, tmp_path):
    exact, fast = (
        Detector(size=8, device="cpu", precision=precision).fit(clothes[0][:300], epochs=5)
        for precision in ("float32", "bfloat16")
    )
    assert fast.summary.held_out_elbo != exact.summary.held_out_elbo
    assert fast.summary.held_out_elbo == pytest.approx(exact.summary.held_out_elbo, rel=0.01)
    fast.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model", device="cpu")
    assert loaded.precision == "bfloat16"
    images = clothes[1][:4, :, 10:18, 10:18]
    assert (loaded.score_samples(images) == fast.score_samples(images)).all()
    scorer = fast.scorer()
    torch.compiler.reset()
    assert_close(torch.compile(scorer, fullgraph=True, backend="eager")(images), scorer(images))


def test_bfloat16_is_not_emulated(monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    with pytest.warns(UserWarning, match="no bfloat16 arithmetic"):
        assert Detector(precision="bfloat16").precision == "float32"
    with pytest.raises(ValueError, match="bfloat16, int8; got 'half'"):
        Detector(precision="half")


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_the_fast_product_is_torchs(rows):
    shapes = [(rows, 1200), (500, 600), (500,)]
    wide, weight, bias = tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    want = torch.nn.functional.linear(wide[:, ::2], weight, bias)
    found, upstream = linear(wide[:, ::2], weight, bias), torch.randn(rows, 500)
    gradients = [torch.autograd.grad(result, tensors, upstream) for result in (found, want)]
    assert_close(*gradients, atol=1e-3, rtol=0)
    with torch.no_grad():
        assert_close([found, linear(wide[:, ::2], weight, bias)], [want, want], atol=1e-3, rtol=0)
