"""Choosing the kinds of evidence and the paper's methods, and adding a kind."""

from collections import Counter

import numpy as np
import pytest
import torch

from avoid_ext import Detector
from avoid_ext.evidence.kinds import KINDS
from avoid_ext.features import ImageStatistics, VAEFeatures
from avoid_ext.models import VAE, LSTMPrior
from avoid_ext.report.metrics import measure
from toy_evidence import Glare


@pytest.fixture
def glare():
    KINDS.append(Glare)
    yield
    KINDS.remove(Glare)


@pytest.mark.usefixtures("glare")
def test_a_new_kind_is_fitted_fused_explained_saved_and_loaded(clothes, tmp_path, monkeypatch):
    train, new = clothes[0][:600] // 2, clothes[1][:200] // 2
    bright = new + 120  # the same edges, which is all that `outline` sees
    without, fitted = (
        Detector(device="cpu", evidence=names, methods=()).fit(train)
        for names in (["outline"], ["outline", "glare"])
    )
    assert measure(*map(without.score_samples, (new, bright))).auroc < 55
    assert measure(*map(fitted.score_samples, (new, bright))).auroc > 95
    found = fitted.detect(bright)
    assert found.reasons.count("too bright") > 190
    assert fitted.detect(new).evidence["glare"].mean() == pytest.approx(0.5, abs=0.1)

    fitted.save(tmp_path / "model")
    monkeypatch.setattr(Glare, "gain", 1.0)  # the file holds its own
    again = Detector.load(tmp_path / "model", device="cpu").detect(bright)
    np.testing.assert_equal((again.scores, again.evidence), (found.scores, found.evidence))


@pytest.mark.usefixtures("glare")
def test_a_new_kind_joins_the_default(quick, clothes):
    names = ["texture", "tone", "outline", "content", "spot", "colour", "glare"]
    assert list(quick(clothes[0][:120]).detect(clothes[1][:1]).evidence) == names


def test_joint_alone_trains_no_prior_and_scores_the_same(clothes, tmp_path, monkeypatch):
    whole = Detector(size=8, device="cpu").fit(clothes[0][:150], epochs=1)
    monkeypatch.delattr(LSTMPrior, "forward")
    Detector(size=8, device="cpu", methods="joint").fit(clothes[0][:150], epochs=1).save(
        tmp_path / "model"
    )
    alone, new = Detector.load(tmp_path / "model", device="cpu"), clothes[1][:20]
    assert (alone.score_samples(new) == whole.score_samples(new)).all()
    with pytest.raises(ValueError, match=r"fitted for joint, and not for php.*methods="):
        alone.is_ood(new, method="php")


@pytest.mark.parametrize("method", ["avoid", "dec", "iwae"])
def test_one_method_scores_as_it_does_among_all(clothes, tmp_path, method):
    whole, one = (
        Detector(size=8, device="cpu", methods=methods).fit(clothes[0][:120], epochs=1)
        for methods in (None, [method])
    )
    one.save(tmp_path / "model")
    one, new = Detector.load(tmp_path / "model", device="cpu"), clothes[1][:20]
    assert one.fitted_methods == ("joint", method)
    assert (one.p_values(new, method) == whole.p_values(new, method)).all()


def test_evidence_that_needs_no_vae_builds_none(clothes, digits, monkeypatch):
    monkeypatch.delattr(VAE, "encode")
    detector = Detector(evidence=["texture", "outline"], methods=()).fit(clothes[0][:500])
    found = detector.calibrate(clothes[0][500:900]).detect(digits[:50])
    assert found.is_ood.mean() > 0.9
    assert not found.masks[0].any()
    assert "VAE" not in str(detector.summary)


@pytest.mark.parametrize("extractor", [ImageStatistics, VAEFeatures])
def test_an_extractor_sees_each_image_once(quick, clothes, monkeypatch, extractor):
    seen, forward = Counter(), extractor.forward

    def counting(self, images):
        seen.update(image.numpy().tobytes() for image in images)
        return forward(self, images)

    monkeypatch.setattr(extractor, "forward", counting)
    detector = quick(clothes[0][:200])
    found = detector.detect(clothes[1][:10])
    assert len([found.evidence, *found.reasons, *found.maps, *found.masks, *found.boxes]) == 41
    assert list(seen.values()) == [1] * 210


def test_the_least_normal_training_images_are_those_that_score_lowest(detector, clothes):
    scores = torch.from_numpy(detector.score_samples(clothes[0][:1500])).topk(10, largest=False)
    names, values = zip(*detector.summary.oddest, strict=True)
    assert list(map(int, names)) == scores.indices.tolist()
    assert values == pytest.approx(scores.values.tolist(), abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evidence": ["textures"]}, r"some of texture, tone.*got \['textures'\]"),
        ({"evidence": []}, "must name some of"),
        ({"evidence": "meaning"}, "meaning needs a backbone"),
        ({"methods": ["AVOID"]}, "one of joint, avoid"),
    ],
)
def test_a_wrong_name(clothes, options, message):
    with pytest.raises(ValueError, match=message):
        Detector(**options).fit(clothes[0][:120])
