import random

import pytest
import torch
from torch.testing import assert_close

from avoid_kernels import mixture_log_prob, reference
from mixture_cases import (
    CUTS,
    DTYPES,
    LAYOUTS,
    assert_gradient,
    assert_log_prob,
    extremes,
    fields,
    make,
)


def value_and_gradient(params, images, upstream):
    params = params.detach().requires_grad_()
    value = mixture_log_prob(params, images, per_pixel=upstream.dim() == 3)
    return value.detach(), *torch.autograd.grad(value, params, upstream.to(value))


def check(params, images, device, per_pixel=True):
    upstream = torch.rand(images[:, 0].shape if per_pixel else len(images)) * 2 - 1
    value, gradient = value_and_gradient(params.to(device), images.to(device), upstream)
    assert_log_prob(value, params, images)
    assert_gradient(gradient, upstream, params, images)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_equals_float64_on_random_shapes(device, dtype, layout):
    draw = random.Random(0)
    for _ in range(16):
        sides = draw.choices([1, 2, 3, 7, 8, 16, 17, 33], k=2)
        components = draw.choice([1, 2, 3, 5, 10, 37])
        params, images = make(draw.randint(1, 3), draw.choice([1, 3]), components, *sides)
        params = params.to(dtype, memory_format=layout)
        images = images.contiguous(memory_format=draw.choice(LAYOUTS))
        check(params, images, device, per_pixel=draw.random() < 0.5)


def test_the_twin_is_the_difference_of_two_sigmoids():
    levels = torch.arange(256).byte().view(256, 1, 1, 1)
    params = torch.tensor([0.0, 0.3, -1.5]).double().view(1, 3, 1, 1).expand(256, -1, -1, -1)
    inner_edges = (torch.arange(255).double() + 0.5) / 127.5 - 1
    cdf = torch.sigmoid((inner_edges - params[0, 1, 0]) / params[0, 2, 0].exp())
    masses = torch.diff(cdf, prepend=cdf.new_zeros(1), append=cdf.new_ones(1))
    assert_close(reference.mixture_log_prob(params, levels).exp(), masses)


def test_channels_are_in_pixelcnn_order(device):
    image = torch.tensor([204, 51, 102]).byte().view(1, 3, 1, 1)
    red, green, blue = (image.flatten() / 127.5 - 1).tolist()
    couplings = torch.tensor([0.5, -0.25, 0.75])
    means = [red, green - 0.5 * red, blue + 0.25 * red - 0.75 * green]
    rows = [[mean, -7, raw] for mean, raw in zip(means, couplings.atanh().tolist(), strict=True)]
    params = torch.tensor([0.0, *rows[0], *rows[1], *rows[2]]).view(1, 10, 1, 1)
    centred_bin = torch.tanh(torch.tensor([7.0]).exp() / 510).log()
    assert_close(mixture_log_prob(params.to(device), image.to(device)).cpu(), 3 * centred_bin)


def test_probabilities_sum_to_one(device):
    params = make(1, 1, 5, 1, 8)[0].expand(256, -1, -1, -1).to(device)
    levels = torch.arange(256, device=device).byte().view(256, 1, 1, 1).expand(-1, 1, 1, 8)
    total = mixture_log_prob(params, levels, per_pixel=True).exp().sum(0)
    assert_close(total, torch.ones_like(total), rtol=0, atol=1e-5)


@pytest.mark.parametrize("colours", [1, 3])
def test_narrow_components_on_the_pixel(device, colours):
    """A well-trained decoder's output, where rounding in the mean is magnified 1,000 times."""
    params, images = make(4, colours, 2, 16, 16)
    parts, pixels = fields(params, images), images.unsqueeze(2) / 127.5 - 1
    parts[:, :, 1].uniform_(-8, -5)
    parts[:, :, 0] = pixels + 0.004 * torch.randn_like(parts[:, :, 0])
    if colours == 3:
        couplings = parts[:, :, 2].tanh()
        parts[:, 1, 0] -= couplings[:, 0] * pixels[:, 0]
        parts[:, 2, 0] -= couplings[:, 1] * pixels[:, 0] + couplings[:, 2] * pixels[:, 1]
    check(params, images, device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize("distance", [1, 100, 10_000])
def test_extremes_stay_finite_and_right(device, dtype, colours, distance):
    params, images = extremes(colours, distance, 16)
    params = params.to(dtype)
    value, gradient = value_and_gradient(
        params.to(device), images.to(device), torch.ones(4, 16, 16)
    )
    assert_log_prob(value, params, images)
    assert gradient.isfinite().all()


def test_loss_scaling_sees_float16_overflow(device):
    params = torch.tensor([0, 10, -7], device=device).half().view(1, 3, 1, 1)
    images = torch.full((1, 1, 1, 1), 128, device=device).byte()
    _, gradient = value_and_gradient(params, images, torch.tensor([1024.0]))
    assert gradient[0, 2].isposinf()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_formats_convert_as_torch_does(device, dtype):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    params = every[every.abs() < 100].repeat(3)
    params = params[torch.randperm(len(params))].view(1, 3, 1, -1).to(device)
    images = torch.randint(256, params[:, :1].shape, device=device).byte()
    upstream = 2 + torch.rand(1, 1, images.shape[3])
    value, gradient = value_and_gradient(params, images, upstream)
    want, want_gradient = value_and_gradient(params.float(), images, upstream)
    assert torch.equal(value, want)
    assert torch.equal(gradient, want_gradient.to(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("level", [0, 100, 255])
def test_nan_in_any_channel_gives_nan_at_that_pixel_alone(device, dtype, level):
    params, images = make(1, 3, 2, 2, 20)
    params[0, range(20), 0, range(20)] = torch.nan
    value, gradient = value_and_gradient(
        params.to(device, dtype), images.fill_(level).to(device), torch.ones(1, 2, 20)
    )
    assert value[0, 0].isnan().all()
    assert gradient[0, :, 0].isnan().any(0).all()
    assert value[0, 1].isfinite().all()
    assert gradient[0, :, 1].isfinite().all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sliced_tensors(device, layout):
    params, images = make(4, 3, 3, 12, 20)
    params, images = params.to(device, memory_format=layout), images.to(device)
    for cut in CUTS:
        check(cut(params), cut(images), device)
    check(params[:, 5:25], images, device)
    check(params[:, ::2], images[:, 1:2], device)


@pytest.mark.parametrize("shape", [(0, 8, 8), (2, 0, 8)])
def test_empty(device, shape):
    params, images = (x.to(device) for x in make(shape[0], 3, 2, *shape[1:]))
    value, gradient = value_and_gradient(params, images, torch.ones(shape[0]))
    assert value.tolist() == [0] * shape[0]
    assert gradient.shape == params.shape


def test_result_does_not_depend_on_the_batch(device):
    params, images = (x.to(device) for x in make(5, 3, 3, 20, 20))
    assert mixture_log_prob(params, images)[3] == mixture_log_prob(params[3:4], images[3:4])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("per_pixel", [False, True])
def test_opcheck(layout, per_pixel):
    params, images = make()
    params = params.contiguous(memory_format=layout)
    upstream = mixture_log_prob(params, images, per_pixel=per_pixel)
    ops = torch.ops.avoid_ext
    torch.library.opcheck(ops.mixture_log_prob_backward, (upstream, params, images))
    torch.library.opcheck(ops.mixture_log_prob, (params.requires_grad_(), images, per_pixel))


def test_second_derivative_is_refused():
    params, images = make()
    total = mixture_log_prob(params.requires_grad_(), images).sum()
    (gradient,) = torch.autograd.grad(total, params, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        gradient.sum().backward()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p, x: (p.double(), x), r"float32, bfloat16 or float16.*Double\[2, 40, 9, 11\]"),
        (lambda p, x: (p[0], x), r"params must be .*\[40, 9, 11\]"),
        (lambda p, x: (p, x.float()), "images must be uint8.*Float"),
        (lambda p, x: (p, x[:, :2]), r"1 or 3.*\[2, 2, 9, 11\]"),
        (lambda p, x: (p[:, :39], x), "10 channels .* got 39"),
        (lambda p, x: (p[:, :0], x), "10 channels .* got 0"),
        (lambda p, x: (p, x[:1]), "differ in batch, height or width"),
        (lambda p, x: (p, x[..., :5]), "differ in batch, height or width"),
    ],
)
def test_bad_arguments(device, change, message):
    with pytest.raises(ValueError, match=message):
        torch.ops.avoid_ext.mixture_log_prob(*change(*(x.to(device) for x in make())))


def test_bad_upstream_gradient():
    with pytest.raises(ValueError, match=r"gradient must be float32 of shape \[2\]"):
        torch.ops.avoid_ext.mixture_log_prob_backward(torch.ones(3), *make())
