from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from avoid_kernels import trace
from fused_cases import assert_near, row_functions


@pytest.mark.parametrize("name", row_functions())
@pytest.mark.parametrize("batch", [0, 1, 41])
def test_equals_its_function_in_float64(device, name, batch):
    function, both = row_functions()[name], torch.randn(batch, 42)
    inputs = both.to(device).split([37, 5], 1)
    assert_near(trace(function, inputs)(*inputs), function(*both.double().split([37, 5], 1)), 2e-5)


@pytest.mark.parametrize("name", row_functions())
def test_a_row_does_not_depend_on_the_others(device, name):
    inputs = torch.randn(20, 37, device=device), torch.randn(20, 5, device=device)
    inputs[0][0, 3] = inputs[1][0, 3] = torch.nan
    program = trace(row_functions()[name], inputs)
    whole = program(*inputs)
    assert whole[0].isnan().any()
    assert torch.equal(whole[17:18], program(*(x[17:18] for x in inputs)))


@pytest.mark.parametrize(
    "function",
    [
        torch.log,
        torch.sqrt,
        torch.exp,
        torch.relu,
        lambda x: x.minimum(x * 0),
        lambda x: x[:, :7].topk(6).values,
    ],
)
def test_the_ends_of_each_domain(device, function):
    values = torch.tensor([[-1, 0, 0, 1e-30, 200, torch.inf, -torch.inf, torch.nan]], device=device)
    assert_close(trace(function, [values])(values), function(values), equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        torch.sin,
        lambda x: torch.cat([x, torch.ones(1, 1)], 1),
        lambda x: x.div(2, rounding_mode="floor"),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x.topk(9),
    ],
)
def test_what_it_cannot_hold_is_refused(function):
    with pytest.raises((NotImplementedError, TypeError)):
        trace(function, [torch.zeros(1, 10)])


@pytest.mark.parametrize("field", range(6))
def test_steps_that_reach_outside_are_refused(field):
    inputs = torch.randn(2, 37), torch.randn(2, 5)
    program = trace(row_functions()["neighbours"], inputs)
    torch.library.opcheck(torch.ops.avoid_ext.row_program, (list(inputs), *vars(program).values()))
    steps = program.steps.clone()
    steps[-1, field] = 1 << 29
    with pytest.raises(ValueError, match="out of range"):
        replace(program, steps=steps)(*inputs)
