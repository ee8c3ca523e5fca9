import pytest
import torch
from torch import nn
from torch.testing import assert_close

from avoid_kernels import decoder_log_prob, decoder_loss, encoder_features, reference
from fused_cases import assert_near, decoding, doubled, layers

ENCODERS = {
    "default": (3, (32, 32), (3, 16, 3), (16, 32, 2), (32, 32, 2)),
    "odd sides": (1, (27, 13), (1, 5, 3), (5, 17, 2), (17, 70, 3), (70, 3, 4)),
    "wide kernels": (3, (9, 20), (3, 48, 5), (48, 8, 7)),
    "one pixel": (1, (1, 1), (1, 2, 1), (2, 2, 3)),
}
DECODERS = {
    "default": (3, (32, 32), (32, 32, -2), (32, 16, -2), (16, 16, 1), (16, 30, 1)),
    "odd sides": (1, (27, 13), (3, 70, -4), (70, 17, -2), (17, 5, -6), (5, 5, 3), (5, 9, 1)),
    "a head alone": (3, (5, 8), (7, 100, 1)),
    "many plain layers": (1, (9, 9), (4, 6, 5), (6, 3, 1), (3, 8, 1), (8, 3, 1)),
}
encoders = pytest.mark.parametrize("case", ENCODERS.values(), ids=ENCODERS)
decoders = pytest.mark.parametrize("case", DECODERS.values(), ids=DECODERS)


def encoding(batch, colours, size, *shapes):
    return torch.randint(256, (batch, colours, *size), dtype=torch.uint8), layers(*shapes)


def gradients(function, *leaves):
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    value = function(*leaves)
    return value.detach(), *torch.autograd.grad(3 * value, leaves)


def test_the_references_are_torchs_layers():
    down = [nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 5, 2, stride=2, padding=(1, 0))]
    up = [nn.ConvTranspose2d(5, 4, 4, stride=2, padding=1), nn.Conv2d(4, 3, 1)]
    images = torch.randint(256, (2, 1, 7, 6), dtype=torch.uint8)
    features = down[1](down[0](images / 127.5 - 1).relu()).relu()
    found = reference.encoder_features(images, list(nn.Sequential(*down).parameters()))
    assert_close(found.movedim(3, 1), features)
    params = reference.decoder_layers(found, list(nn.Sequential(*up).parameters()), (7, 6))
    assert_close(params, up[1](up[0](features).relu()[:, :, :7]))


@encoders
@pytest.mark.parametrize(("reduced", "share"), [(False, 1e-5), (True, 1e-2)])
def test_encoder_equals_float64(cpu, case, reduced, share):
    arguments = encoding(3, *case)
    wanted = reference.encoder_features(*doubled(arguments))
    assert_near(encoder_features(*arguments, reduced=reduced), wanted, share)


@decoders
@pytest.mark.parametrize("per_pixel", [False, True])
@pytest.mark.parametrize(("reduced", "share"), [(False, 2e-5), (True, 1e-2)])
def test_decoder_equals_float64(device, case, per_pixel, reduced, share, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    features, images, weights = decoding(3, *case)
    wanted = reference.decoder_log_prob(*doubled([features, images, weights]), per_pixel=per_pixel)
    moved = features.to(device), images.to(device), [x.to(device) for x in weights]
    assert_near(decoder_log_prob(*moved, per_pixel=per_pixel, reduced=reduced), wanted, share)


@encoders
def test_encoder_gradient(cpu, case):
    images, weights = encoding(19, *case)
    slopes = torch.randn(encoder_features(images, weights).shape)
    found = gradients(lambda *x: (encoder_features(images, x) * slopes).sum(), *weights)
    wanted = gradients(
        lambda *x: (reference.encoder_features(images, x) * slopes).sum(), *doubled(weights)
    )
    for pair in zip(found, wanted, strict=True):
        assert_near(*pair, 1e-4)


@decoders
def test_decoder_gradient(cpu, case):
    features, images, weights = decoding(19, *case)
    found = gradients(lambda x, *rest: decoder_loss(x, images, rest), features, *weights)
    wanted = gradients(
        lambda x, *rest: -reference.decoder_log_prob(x, images, rest).mean(),
        *doubled([features, *weights]),
    )
    for pair in zip(found, wanted, strict=True):
        assert_near(*pair, 1e-4)


@pytest.mark.parametrize("reduced", [False, True])
def test_an_image_does_not_depend_on_its_batch_or_the_layout(cpu, reduced):
    features, images, weights = decoding(7, *DECODERS["odd sides"])
    features[0] = torch.nan
    whole = decoder_log_prob(features, images, weights, reduced=reduced)
    assert whole.isnan().tolist() == [True] + [False] * 6
    turned, plain = images.mT.contiguous().mT, [x.contiguous() for x in weights]
    assert torch.equal(
        decoder_log_prob(features[2::3], turned[2::3], plain, reduced=reduced), whole[2::3]
    )
    weights = layers(*ENCODERS["odd sides"][2:])
    whole = encoder_features(images, weights, reduced=reduced)
    assert torch.equal(encoder_features(turned[5:6], weights, reduced=reduced), whole[5:6])


def test_empty_batches():
    assert encoder_features(*encoding(0, *ENCODERS["default"])).shape == (0, 8, 8, 32)
    assert decoder_log_prob(*decoding(0, *DECODERS["default"]), per_pixel=True).shape == (0, 32, 32)


def test_opcheck():
    images, weights = encoding(2, *ENCODERS["one pixel"])
    ops, arguments = torch.ops.avoid_ext, decoding(2, *DECODERS["a head alone"])
    torch.library.opcheck(
        ops.encoder_features, (images, [x.requires_grad_() for x in weights], False)
    )
    torch.library.opcheck(ops.decoder_log_prob, (*arguments, True, False))
    torch.library.opcheck(ops.decoder_log_prob_gradients, (*arguments, 0.5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, i, w: (f[:, 1:], i, w), r"features must be float32 of shape \[2, 8, 8, 32\]"),
        (lambda f, i, w: (f, i.float(), w), "images must be uint8"),
        (lambda f, i, w: (f, i[:, :, :0], w), "no pixels"),
        (lambda f, i, w: (f, i, w[:3]), "a weight and a bias for each layer, got 3"),
        (lambda f, i, w: (f, i, [w[1], *w[1:]]), r"weights\[0\] must be a convolution's"),
        (lambda f, i, w: (f, i, [*w[:2], w[2][1:], *w[3:]]), r"weights\[2\] must be float32"),
        (lambda f, i, w: (f, i, [*w[:7], w[7][1:]]), "a bias must be"),
        (lambda f, i, w: (f, i, w[:4]), "the last kernel must be 1 x 1"),
        (lambda f, i, w: (f, i, w[:6]), "need 10 channels of params"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        decoder_log_prob(*change(*decoding(2, *DECODERS["default"])))
