"""Inputs and checks for the fused ops, shared by the tests of their CPU and CUDA kernels."""

import torch
from torch.nn import functional
from torch.testing import assert_close


def doubled(value):
    if isinstance(value, list | tuple):
        return [doubled(item) for item in value]
    return value.cpu().double() if torch.is_tensor(value) and value.is_floating_point() else value


def assert_near(found, wanted, share=1e-5):
    """Within that share of the largest wanted value."""
    assert found.dtype == torch.float32
    largest = wanted.abs().max().item() if wanted.numel() else 0
    assert_close(found.cpu().double(), wanted.double(), rtol=0, atol=share * largest)


def layers(*shapes):
    """Each shape is (inputs, outputs, kernel). A negative kernel is a transposed layer's."""
    weights = []
    for inputs, outputs, kernel in shapes:
        axes = (inputs, outputs) if kernel < 0 else (outputs, inputs)
        weight = torch.randn(*axes, abs(kernel), abs(kernel)) / (inputs**0.5 * abs(kernel))
        weights += [weight.to(memory_format=torch.channels_last), 0.2 * torch.randn(outputs)]
    return weights


def decoding(batch, colours, size, *shapes):
    halvings = sum(kernel < 0 for *_, kernel in shapes)
    features = torch.rand(batch, *(-(-side // 2**halvings) for side in size), shapes[0][0])
    return features, torch.randint(256, (batch, colours, *size), dtype=torch.uint8), layers(*shapes)


def row_functions():
    """Functions of [B, 37] and [B, 5] that between them use every rule of the tracer."""
    weight, bank, cubes = torch.randn(70, 37), torch.randn(333, 37), torch.randn(3, 37, 21)
    low, three = torch.randn(5), torch.randn(3, 1, 37)

    def on(constant, like):
        return constant.to(like.device, torch.promote_types(like.dtype, constant.dtype))

    def neighbours(x, y):
        cosines = functional.linear(functional.normalize(x), on(bank, x)).topk(5).values
        return torch.cat([torch.rsub(cosines, 9, alpha=2), cosines.mean(1)[:, None]], dim=1)

    def mixture(x, y):
        whitened = torch.bmm(x - on(three, x), on(cubes, x))
        return (torch.linalg.vecdot(whitened, whitened) / -500).logsumexp(0)[:, None]

    def pieces(x, y):
        a, b = functional.linear(x, on(weight, x), on(weight[:, 0], x)).split([5, 65], 1)
        c = torch.addcmul(a.clamp(on(low, x), on(low + 1, x)), y, a).minimum(y).maximum(-a)
        d = torch.lerp(y, a, 0.2).add_(c, alpha=3).relu_().sqrt()
        return torch.cat([c, d, (b * b + 0.1).log()[:, ::7], torch.asinh(y * 30)], dim=1)

    def in_place(x, y):
        total = y + 1
        total[:, 1:3].exp_()
        return total

    return {function.__name__: function for function in (neighbours, mixture, pieces, in_place)}
