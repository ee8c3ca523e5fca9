import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from avoid_ext import Detector
from avoid_ext.faults import apply_fault
from avoid_ext.models import VAE, Architecture
from avoid_ext.report.metrics import measure
from avoid_ext.runtime.options import METHODS


@pytest.fixture(scope="module")
def mixed(clothes, digits):
    made = [apply_fault(name, clothes[1][:15]) for name in ("noise", "constant", "blurred")]
    return torch.cat([clothes[1][:90], digits[:15], *made])


@pytest.mark.parametrize(
    ("fault", "auroc"),
    [("noise", 99.9), ("constant", 99.9), ("blurred", 99), ("noisy", 95), ("JPEG 50", 97)],
)
def test_joint_finds_faults(detector, clothes, fault, auroc):
    normal, odd = clothes[1][:300], apply_fault(fault, clothes[1][300:500])
    assert measure(detector.score_samples(normal), detector.score_samples(odd)).auroc >= auroc


def test_joint_finds_the_simple_outliers_that_the_elbo_prefers(detector, clothes, digits):
    def auroc(method):
        scores = (detector.score_samples(x, method) for x in (clothes[1][:300], digits))
        return measure(*scores).auroc

    assert auroc("elbo") < 50
    assert auroc("joint") > 99


def test_far_outliers_keep_distinct_finite_scores(detector, clothes):
    for fault in ("noise", "constant"):
        images = apply_fault(fault, clothes[1][:40]).unique(dim=0)
        scores = detector.score_samples(images)
        assert np.isfinite(scores).all()
        assert len(set(scores)) == len(images)


@pytest.mark.parametrize("method", METHODS)
def test_scores_do_not_depend_on_batch_order_or_threads(detector, mixed, method):
    scores = detector.score_samples(mixed, method)
    assert scores.dtype == np.float32
    assert (detector.score_samples(mixed, method) == scores).all()

    order = torch.randperm(len(mixed))
    variants = [
        detector.score_samples(mixed[order], method)[order.argsort()],
        np.concatenate([detector.score_samples(part, method) for part in mixed.split(7)]),
        np.concatenate([detector.score_samples(part, method) for part in mixed.split(1)]),
    ]
    threads = torch.get_num_threads()
    torch.set_num_threads(2 if threads == 1 else 1)
    try:
        variants.append(detector.score_samples(mixed, method))
    finally:
        torch.set_num_threads(threads)
    assert np.abs(np.array(variants) - scores).max() < 1e-3 * scores[:90].std()


def test_every_container_gives_the_same_bits(detector, clothes, tmp_path):
    images = clothes[1][:6]
    for index, image in enumerate(images):
        Image.fromarray(image[0].numpy()).convert("RGB").save(tmp_path / f"{index}.png")
    loader = DataLoader(TensorDataset(images / 255, torch.zeros(6)), batch_size=4)
    want = detector.score_samples(images)
    for container in (tmp_path, loader, images[:, 0].numpy(), images.permute(0, 2, 3, 1).long()):
        assert (detector.score_samples(container) == want).all()


def test_scoring_from_several_threads(detector, mixed):
    jobs = [(part, method) for part in mixed.split(20) for method in ("joint", "avoid")]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: detector.score_samples(*job), jobs))
    for job, scores in zip(jobs, results, strict=True):
        assert (scores == detector.score_samples(*job)).all()


def test_a_callers_autocast_changes_no_score(detector, mixed):
    with torch.autocast("cpu"), torch.inference_mode():
        scores = detector.score_samples(mixed)
    assert (scores == detector.score_samples(mixed)).all()


def test_the_same_seed_gives_the_same_file_and_touches_nothing(clothes, tmp_path):
    images = clothes[0][:400]
    original = images.clone()

    def state():
        generators = torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()
        return generators, torch.get_num_threads(), torch.is_grad_enabled()

    def fit(seed):
        Detector(seed=seed, device="cpu", size=12).fit(images, epochs=1).save(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    before = state()
    first = fit(1)
    assert state() == before
    assert torch.equal(images, original)
    with torch.inference_mode(), torch.device("meta"):
        assert fit(1) == first
        assert Detector.load(tmp_path / "model", device="cpu").size == (12, 12)
    torch.set_default_dtype(torch.float64)
    try:
        assert fit(1) == first
    finally:
        torch.set_default_dtype(torch.float32)
    assert fit(2) != first


@pytest.mark.parametrize("minutes", [1, 4])
def test_minutes_bound_the_whole_fit(clothes, monkeypatch, minutes):
    """On a clock that advances only with the images that the VAE decodes."""
    now, decode = [0.0], VAE._decoding

    def slow_decode(self, z, images):
        now[0] += len(z) * (0.009 if self.training else 0.003)
        return decode(self, z, images)

    monkeypatch.setattr(VAE, "_decoding", slow_decode)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    vae = VAE(1, 8, 8, Architecture(latent=4, widths=(4, 4, 4)))
    summary = Detector(device="cpu", vae=vae).fit(clothes[0], minutes=minutes).summary
    assert 0.75 < now[0] / (60 * minutes) <= 1
    assert summary.epochs * summary.train * 0.009 > 0.4 * 60 * minutes


def test_no_images(detector):
    nothing = np.empty((0, 28, 28), np.uint8)
    assert all(detector.is_ood(nothing, method=method).shape == (0,) for method in METHODS)
    assert detector.explain(nothing).maps.shape == (0, 28, 28)


def test_explain_points_at_a_spot_and_names_reasons(detector, clothes):
    images = clothes[1][:50]
    spotted = images.clone()
    spotted[:, :, 2:7, 20:25] = torch.randint(256, (50, 1, 5, 5))
    explanation = detector.explain(spotted)
    rows, columns = np.unravel_index(explanation.maps.reshape(50, -1).argmax(1), (28, 28))
    assert ((abs(rows - 4) <= 2) & (abs(columns - 22) <= 2)).mean() > 0.8
    assert (explanation.maps[:, 4, 22] > detector.explain(images).maps[:, 4, 22]).all()

    for fault, reason in [("blurred", "smoother than normal"), ("noise", "rougher than normal")]:
        assert detector.explain(apply_fault(fault, images)).reasons.count(reason) > 25
    evidence = detector.explain(clothes[1][:400]).p_values
    assert (evidence.pop("colour") == 1).all()
    for p_values in evidence.values():
        assert p_values.mean() == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: Detector().score_samples(x), "not fitted"),
        (lambda x: Detector(device="tpu"), "cpu, cuda or cuda:N"),
        (lambda x: Detector(device="meta"), "cannot use meta"),
        (lambda x: Detector(device="cuda:99"), "cannot use cuda:99"),
        (lambda x: Detector(seed=-1), "seed must be"),
        (lambda x: Detector(size=300).fit(x), "from 8 to 256"),
        (lambda x: Detector(n_id=28).fit(x), "n_id must be from 1 to 27"),
        (lambda x: Detector().fit(x, minutes=0), "minutes must be"),
        (lambda x: Detector().fit(x, epochs=1.5), "epochs must be"),
        (lambda x: Detector().fit(x, epochs=0), r"needs Detector\(vae="),
        (lambda x: Detector().fit(x, groups=[1, 2]), "each of the 120 images"),
    ],
)
def test_mistakes_are_named(clothes, call, message):
    with pytest.raises(ValueError, match=message):
        call(clothes[0][:120])


def test_unknown_method(detector, clothes):
    with pytest.raises(ValueError, match=r"one of joint, avoid.*got 'AVOID'"):
        detector.is_ood(clothes[1][:1], method="AVOID")
