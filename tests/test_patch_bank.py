import numpy as np
import pytest
import torch

from avoid_ext.evidence.estimators import PatchBank, coreset
from avoid_ext.evidence.estimators.clusters import balanced_clusters


@pytest.mark.parametrize("candidates", [16, 2000])
def test_the_coreset_is_that_of_picking_one_at_a_time(monkeypatch, candidates):
    monkeypatch.setattr(coreset, "CANDIDATES", candidates)
    points, picks = torch.randn(600, 6), [3]
    while len(picks) < 100:
        picks.append(int(torch.cdist(points, points[picks]).amin(1).argmax()))
    assert coreset.greedy_coreset(points, 100, first=3).tolist() == picks


def test_the_coreset_of_equal_points_repeats_none():
    assert sorted(coreset.greedy_coreset(torch.zeros(50, 3), 80).tolist()) == list(range(50))


def test_a_left_out_image_scores_as_a_new_one_does():
    """Each group has two copies of its image, which would find each other at no distance."""
    maps = torch.randn(40, 12, 12, 48)
    pairs, groups = maps[:20].repeat(2, 1, 1, 1), torch.arange(20).repeat(2)
    bank, left_out = PatchBank.fit(pairs, groups, 20, torch.device("cpu"))
    new = bank(maps[20:]).mean().item()
    assert torch.stack(left_out).mean().item() == pytest.approx(new, rel=0.03)
    assert bank(maps[:20]).mean() < 0.95 * new


def test_every_cluster_has_enough_members():
    parts = balanced_clusters(torch.randn(203, 5), 8)
    assert sorted(torch.cat(parts).tolist()) == list(range(203))
    assert 8 <= min(map(len, parts)) <= max(map(len, parts)) < 16


def test_a_model_holds_no_training_images_latent_code(detector, clothes):
    scorer = detector.scorer()
    neighbours = scorer.kinds[scorer.names.index("content")].neighbours
    latent = detector.scorer("elbo").vae.encode(clothes[0][:1500] / 255)[0]
    codes = torch.nn.functional.normalize((latent - neighbours.centre) @ neighbours.projection.T)
    nearest = (neighbours.bank @ codes.T).topk(4).values
    assert len(neighbours.bank) <= 1500 / 8
    assert np.median(nearest[:, 3] / nearest[:, 0]) > 0.9  # no one image stands out
    assert nearest.max() < 0.999
