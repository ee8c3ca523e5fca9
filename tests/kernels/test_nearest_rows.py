import pytest
import torch

from avoid_kernels import nearest_rows, reference
from fused_cases import doubled


def halves_of(bank):
    return -0.5 * bank.square().sum(1)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (5, 63, 7), (101, 700, 160), (0, 9, 3)])
def test_equals_float64(cpu, sizes):
    count, entries, features = sizes
    points, bank = torch.randn(features, count).T, torch.randn(entries, features)
    arguments = points, bank, halves_of(bank)
    assert torch.equal(nearest_rows(*arguments), reference.nearest_rows(*doubled(arguments)))


def test_a_crowd_that_bfloat16_cannot_tell_apart(cpu):
    bank = 3 + 0.02 * torch.randn(1000, 32)
    assert nearest_rows(bank[::7], bank, halves_of(bank)).tolist() == list(range(0, 1000, 7))


def test_hidden_rows_and_points_that_are_not_finite(cpu):
    bank = torch.randn(70, 4)
    halves = halves_of(bank).masked_fill(torch.arange(70) != 66, -1e38)
    found = nearest_rows(
        torch.cat([bank[:3], torch.tensor([[torch.nan] * 4, [torch.inf] * 4])]), bank, halves
    )
    assert found[:3].tolist() == [66] * 3
    assert 0 <= found.min() <= found.max() < 70


def test_arguments():
    torch.library.opcheck(
        torch.ops.avoid_ext.nearest_rows, (torch.randn(2, 3), torch.randn(4, 3), torch.randn(4))
    )
    with pytest.raises(ValueError, match="N >= 1"):
        nearest_rows(torch.zeros(2, 3), torch.zeros(0, 3), torch.zeros(0))
