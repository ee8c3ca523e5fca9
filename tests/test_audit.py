import subprocess
import sys

import numpy as np
import pytest
import torch

from avoid_ext import audit, example
from avoid_ext.auditing import cross_fitting, run
from avoid_ext.faults import apply_fault
from avoid_ext.report.metrics import measure


@pytest.fixture
def scraped(clothes, digits):
    """850 clothes, and then 150 images of junk that end with 60 placeholders."""
    made = [apply_fault(name, clothes[1][:20]) for name in ("noise", "blurred")]
    return torch.cat(
        [clothes[0][:850], digits[:50], *made, torch.full((60, 1, 28, 28), 200).byte()]
    )


@pytest.mark.parametrize("sample", [8000, 400])
def test_junk_is_found_and_placeholders_are_one_group(scraped, monkeypatch, sample):
    monkeypatch.setattr(run, "MOST_THUMBNAILS", sample)
    result = audit(scraped)
    assert measure(result.scores[:850], result.scores[850:]).auroc > 99
    assert result.is_outlier[:850].mean() < 0.03
    assert result.is_outlier[850:].mean() > 0.9
    assert result.duplicates[0] == list(map(str, range(940, 1000)))


def test_no_image_is_scored_by_a_model_that_saw_it_or_a_copy(clothes, monkeypatch):
    taught, fit = [], cross_fitting._fit

    def noting(recipe, cache, rows):
        taught.append(set((cache.images.indices[rows] % 200).tolist()))
        return fit(recipe, cache, rows)

    monkeypatch.setattr(cross_fitting, "_fit", noting)
    fits, of = [], cross_fitting.CrossFit.of
    monkeypatch.setattr(run.CrossFit, "of", lambda *given: fits.append(of(*given)) or fits[0])
    audit(clothes[0][:200].repeat(2, 1, 1, 1))
    for fold, known in enumerate(taught[-cross_fitting.FOLDS :]):
        assert len(known) > 100
        assert not known & set((np.flatnonzero(fits[0].folds == fold) % 200).tolist())


def test_camera_images():
    images = [example.plate(seed)[0] for seed in range(30)]
    images[3][100:140, 60:110] = 255  # a label
    images[11], images[20] = 255 - images[11], images[20] // 3
    result = audit(images, backbone=None)
    assert set(result.scores.argsort()[:3]) == {3, 11, 20}
    assert (result.is_outlier[[3, 11, 20]].all(), result.is_outlier.sum() <= 5) == (True, True)
    assert result.detections.boxes[3]


def test_too_few_images(clothes):
    with pytest.raises(
        ValueError, match="an audit needs at least 60 distinct images, and found 59"
    ):
        audit(clothes[0][:59])


@pytest.mark.parametrize(
    "first", ["import avoid_ext.audit", "from avoid_ext.audit import audit", ""]
)
def test_it_is_callable_whatever_was_imported_first(first):
    code = (
        f"{first}\nimport avoid_ext\nfrom avoid_ext import audit\nassert callable(avoid_ext.audit)"
    )
    subprocess.run([sys.executable, "-c", f"{code} and callable(audit)"], check=True)
