"""A model that was fitted to grey images, and images that have colour."""

import numpy as np
import pytest

from avoid_ext import Detector


@pytest.fixture(scope="module")
def grey(clothes):
    return clothes[1][:20].expand(-1, 3, -1, -1).clone()


@pytest.fixture(scope="module")
def stained(grey):
    """A red stain of the very brightness that it covers."""
    grey[..., 12:16, 12:16] = 76
    images = grey.clone()
    images[:, :, 12:16, 12:16] = 0
    images[:, 0, 12:16, 12:16] = 255
    return images


def test_colour_is_an_outlier_for_joint(model_file, grey, stained):
    detector = Detector.load(model_file, device="cpu")
    found = detector.detect(stained, explain=True)
    assert found.is_ood.all()
    assert all("colour" in reason for reason in found.reasons)
    assert detector.is_ood(grey).mean() < 0.5


@pytest.mark.parametrize("method", ["avoid", "php", "dec", "elbo"])
def test_the_papers_scores_see_the_brightness_alone(detector, grey, stained, method):
    assert np.array_equal(*(detector.score_samples(x, method) for x in (stained, grey)))


def test_a_lossy_formats_tint_is_no_colour(detector, grey):
    tinted = grey.clamp(2, 250)
    plain = detector.score_samples(tinted)
    tinted[:, 2] += 3
    assert np.allclose(detector.score_samples(tinted), plain, atol=1e-4)


def test_grey_and_colour_may_share_a_batch(detector, grey, stained):
    mixed = detector.score_samples([grey[0, 0], stained[1], grey[2]])
    alone = [detector.score_samples([x])[0] for x in (grey[0, 0], stained[1], grey[2])]
    assert np.allclose(mixed, alone, atol=1e-3)


def test_a_colour_model_has_no_such_evidence(quick, clothes):
    images = clothes[0][:450].reshape(150, 3, 28, 28)
    assert "colour" not in quick(images).explain(images[:1]).p_values


def test_a_grey_model_for_camera_images_sees_colour_too(clothes, grey, stained):
    def enlarged(images):
        return images.repeat_interleave(3, 2).repeat_interleave(3, 3)

    detector = Detector(backbone=None, resolution=84, device="cpu").fit(enlarged(clothes[0][:30]))
    found = detector.detect(enlarged(stained), explain=True)
    assert found.is_ood.all()
    assert all("colour" in reason for reason in found.reasons)
    assert detector.is_ood(enlarged(grey)).mean() < 0.5
