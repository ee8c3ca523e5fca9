import pytest
import torch

from avoid_kernels import linear, reference
from fused_cases import assert_near, doubled

LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T.contiguous().T,
    "sliced": lambda x: x.repeat_interleave(2, 0).repeat_interleave(3, 1)[::2, ::3],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (1, 77, 90), (7, 129, 48), (301, 515, 200), (0, 3, 4), (3, 0, 4)]
)
def test_equals_float64(cpu, sizes, reduced, layout):
    count, depth, columns = sizes
    rows, weight, bias = (
        torch.randn(count, depth),
        torch.randn(columns, depth),
        torch.randn(columns),
    )
    factors = [x.bfloat16() if reduced else x for x in (rows, weight)]
    found = linear(layout(rows), layout(weight), bias, relu=True, reduced=reduced)
    assert_near(found, reference.linear(*doubled([*factors, bias]), relu=True))


@pytest.mark.parametrize("reduced", [False, True])
def test_a_row_does_not_depend_on_the_others(cpu, reduced):
    rows, weight = torch.randn(23, 301), torch.randn(90, 301)
    rows[0, 0] = torch.nan
    alone = torch.cat([linear(row, weight, reduced=reduced) for row in rows[1:].split(1)])
    whole = linear(rows, weight, relu=True, reduced=reduced)
    assert whole[0].isnan().all()
    assert torch.equal(whole[1:], alone.relu())


@pytest.mark.parametrize("relu", [False, True])
def test_gradient(relu):
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(9, 20), (70, 20), (70,)]]
    slopes = torch.randn(9, 70)
    found, wanted = (
        torch.autograd.grad(op(*leaves, relu=relu), leaves, slopes)
        for op in (linear, reference.linear)
    )
    for pair in zip(found, wanted, strict=True):
        assert_near(*pair)
    torch.library.opcheck(torch.ops.avoid_ext.linear, (*leaves, relu, False))


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"weight must be float32 of shape \[4, 3\]"):
        linear(torch.zeros(2, 3), torch.zeros(4, 5))
    with pytest.raises(ValueError, match="bias must be"):
        linear(torch.zeros(2, 3), torch.zeros(4, 3), torch.zeros(3))
