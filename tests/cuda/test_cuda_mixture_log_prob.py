import random

import pytest
import torch

from mixture_cases import CUTS, DTYPES, LAYOUTS, assert_gradient, assert_log_prob, extremes, make


def check(kernels, params, images, per_pixel=True):
    value = kernels.mixture_log_prob(params, images, per_pixel)
    assert value.dim() == (3 if per_pixel else 1)
    assert_log_prob(value, params, images)
    upstream = torch.rand_like(value) * 2 - 1
    gradient = kernels.mixture_log_prob_backward(upstream, params, images)
    assert_gradient(gradient, upstream, params, images)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_equals_float64_on_random_shapes(kernels, dtype, layout):
    draw = random.Random(0)
    for _ in range(12):
        sides = draw.choices([1, 2, 3, 7, 8, 16, 33], k=2)
        components = draw.choice([1, 2, 3, 5, 10, 11])
        params, images = make(draw.randint(1, 3), draw.choice([1, 3]), components, *sides)
        images = images.contiguous(memory_format=draw.choice(LAYOUTS))
        check(kernels, params.to(dtype, memory_format=layout), images, draw.random() < 0.5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("colours", "components"), [(3, 41), (3, 42), (3, 50), (1, 166)])
def test_either_side_of_the_shared_memory_limit(kernels, layout, colours, components):
    params, images = make(2, colours, components, 5, 9)
    check(kernels, params.to(memory_format=layout), images)


def test_more_images_than_blocks_and_more_tiles_than_lanes(kernels):
    check(kernels, *make(5, 1, 2, 33, 35), per_pixel=False)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("colours", [1, 3])
def test_extremes_stay_finite_and_right(kernels, dtype, colours):
    params, images = extremes(colours, torch.logspace(0, 4, 8), 8)
    params = params.to(dtype)
    assert_log_prob(kernels.mixture_log_prob(params, images, True), params, images)
    assert kernels.mixture_log_prob_backward(torch.ones(4), params, images).isfinite().all()


def test_nan_in_any_channel_gives_nan_at_that_pixel_alone(kernels):
    params, images = make(1, 3, 2, 2, 20)
    params[0, range(20), 0, range(20)] = torch.nan
    value = kernels.mixture_log_prob(params, images, True)
    gradient = kernels.mixture_log_prob_backward(torch.ones(1), params, images)
    for is_nan in (value.isnan(), gradient.isnan().any(1)):
        assert is_nan[0].tolist() == [[True] * 20, [False] * 20]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sliced_tensors(kernels, layout):
    params, images = make(4, 3, 3, 6, 12)
    params = params.to(memory_format=layout)
    for cut in CUTS:
        check(kernels, cut(params), cut(images))
    check(kernels, params[:, 5:25], images)
    check(kernels, params[:, ::2], images[:, 1:2])


@pytest.mark.parametrize("axis", [0, 1])
def test_offsets_beyond_32_bits(kernels, far_apart, axis):
    params, images = make(3, 3, 1, 4, 4)
    check(kernels, far_apart(params.half(), axis), far_apart(images, axis))


@pytest.mark.parametrize("shape", [(0, 8, 8), (2, 0, 8)])
def test_empty(kernels, shape):
    params, images = make(shape[0], 3, 2, *shape[1:])
    assert kernels.mixture_log_prob(params, images).tolist() == [0] * shape[0]
    gradient = kernels.mixture_log_prob_backward(torch.ones(shape[0]), params, images)
    assert gradient.shape == params.shape


def test_result_depends_on_neither_batch_nor_layout(kernels):
    params, images = make(5)
    alone = kernels.mixture_log_prob(params[3:4].to(memory_format=torch.channels_last), images[3:4])
    assert kernels.mixture_log_prob(params, images)[3] == alone


def test_mixed_devices(kernels):
    params, images = make()
    with pytest.raises(ValueError, match="images is on cpu but params is on another device"):
        kernels.mixture_log_prob(params.to("meta"), images)
    with pytest.raises(ValueError, match="gradient is on another device but params is on cpu"):
        kernels.mixture_log_prob_backward(torch.ones(2, device="meta"), params, images)
