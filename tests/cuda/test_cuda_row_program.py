import pytest
import torch

from avoid_kernels import trace
from fused_cases import assert_near, row_functions


def run(kernels, program, *inputs):
    return kernels.row_program(list(inputs), *vars(program).values())


@pytest.mark.parametrize("name", row_functions())
def test_equals_its_function_in_float64(kernels, name):
    function, inputs = row_functions()[name], torch.randn(4, 42).split([37, 5], 1)
    wanted = function(*(x.double() for x in inputs))
    assert_near(run(kernels, trace(function, inputs), *inputs), wanted, 2e-5)


def test_ties_nan_and_a_file_past_the_shared_memory(kernels):
    def function(x):
        return (x + 1).topk(4).values

    values = torch.randint(3, (2, 9000)).float()
    values[0, 17], values[1, 8000] = 5, torch.nan
    found = run(kernels, trace(function, [values]), values)
    assert found[0].tolist() == [6, 3, 3, 3]
    assert found[1].isnan().all()


def test_a_step_that_reaches_outside_gives_nan(kernels):
    program = trace(torch.exp, [values := torch.zeros(1, 3)])
    program.steps[0, 3] = 1 << 29
    assert run(kernels, program, values).isnan().all()
