import pytest

from avoid_kernels import reference
from fused_cases import assert_near, decoding, doubled


@pytest.mark.parametrize("per_pixel", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        (2, 3, (7, 9), (16, 16, 1), (16, 30, 1)),
        (3, 1, (5, 3), (40, 3, 1), (3, 9, 1)),
        (1, 3, (33, 1), (1, 100, 1)),
        (1, 1, (2, 3), (500, 3, 1)),  # past the shared memory
        (0, 1, (2, 3), (5, 3, 1)),
    ],
)
def test_equals_float64(kernels, case, per_pixel):
    arguments = decoding(*case)
    wanted = reference.decoder_log_prob(*doubled(arguments), per_pixel=per_pixel)
    assert_near(kernels.decoder_log_prob(*arguments, per_pixel, False), wanted)


def test_wider_kernels_are_refused(kernels):
    with pytest.raises(ValueError, match="one or two layers of 1 x 1"):
        kernels.decoder_log_prob(*decoding(1, 1, (4, 4), (2, 2, 3), (2, 3, 1)), False, False)
