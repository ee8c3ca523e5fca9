import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from avoid_ext.models import REFERENCE, VAE, Architecture, LSTMPrior, encode, standard_kl


@pytest.mark.parametrize("architecture", [Architecture(), REFERENCE])
@pytest.mark.parametrize(
    "shape", [(1, 8, 8), (3, 9, 13), (1, 28, 28), (3, 20, 36), (1, 8, 256), (3, 255, 131)]
)
def test_vae_rebuilds_any_size_from_a_small_grid(shape, architecture):
    vae = VAE(*shape, architecture)
    mean, logvar = encode(vae, torch.randint(256, (2, *shape)).byte())
    params = vae.decode(mean)
    assert mean.shape == logvar.shape == (2, 200)
    assert params.shape == (2, architecture.components * (10 if shape[0] == 3 else 3), *shape[1:])
    assert params.stride(1) == 1
    assert vae.to_posterior.in_features <= 128 * 8 * 8


def test_every_pixel_of_an_odd_image_reaches_the_latent():
    images = torch.rand(1, 1, 13, 9, requires_grad=True)
    VAE(1, 13, 9).encode(images)[0].sum().backward()
    assert (images.grad != 0).all()


def test_weights_come_from_the_seed_alone():
    state = torch.get_rng_state()
    first, again, other = (VAE(1, 8, 8, seed=seed).stem.weight for seed in (1, 1, 2))
    LSTMPrior()
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_new_prior_is_standard_normal():
    z, mean, logvar = torch.randn(3, 4, 10)
    want = kl_divergence(Normal(mean, (logvar / 2).exp()), Normal(0, 1)).sum(1)
    assert_close(standard_kl(mean, logvar), want)
    assert_close(LSTMPrior().kl(z, mean, logvar), want)


def test_bad_settings():
    with pytest.raises(ValueError, match="up_kernel even"):
        Architecture(up_kernel=3)
    with pytest.raises(ValueError, match="1 or 3 channels, got 2"):
        VAE(2, 8, 8)
