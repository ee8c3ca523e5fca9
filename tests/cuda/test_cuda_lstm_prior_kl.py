import pytest
import torch

from prior_cases import assert_gradients, assert_kl, make


def check(kernels, *arguments):
    assert_kl(kernels.lstm_prior_kl(*arguments), arguments)


# The emulator has two multiprocessors and grids of three blocks. So 2 samples are the most that go
# alone, 64 fill two blocks, and 97 send one block round again.
@pytest.mark.parametrize(
    ("batch", "steps"),
    [(1, 1), (1, 200), (2, 5), (3, 2), (9, 33), (64, 3), (97, 4), (0, 5), (3, 0)],
)
def test_equals_float64(kernels, batch, steps):
    check(kernels, *make(batch, steps))


@pytest.mark.parametrize(("batch", "steps"), [(1, 1), (5, 4), (0, 5), (3, 0)])
def test_gradients_equal_float64(kernels, batch, steps):
    assert_gradients(kernels.lstm_prior_kl_gradients, make(batch, steps))


def test_saturated_gates(kernels):
    z, mean, logvar, weights = make(4, 12)
    check(kernels, z * 1e4, mean * 100, logvar * 5, weights)


def test_sliced_and_unaligned_tensors(kernels):
    z, mean, logvar, weights = make(6, 10)
    weights = [torch.cat([w.new_zeros(1), w.flatten()])[1:].view(w.shape) for w in weights]
    check(kernels, z[::2, ::2], mean[:3, 2:7], logvar[:3, :1].expand(3, 5), weights)


def test_nan_stays_in_its_sample(kernels):
    z, mean, logvar, weights = make(97, 3)
    z[0, 0] = mean[1, 1] = logvar[2, 2] = torch.nan
    kl = kernels.lstm_prior_kl(z, mean, logvar, weights)
    assert kl.isnan().tolist() == [True] * 3 + [False] * 94


def test_result_does_not_depend_on_the_batch(kernels):
    *latents, weights = make(4, 9)
    alone = [kernels.lstm_prior_kl(*(x[i, None] for x in latents), weights) for i in range(4)]
    assert torch.equal(kernels.lstm_prior_kl(*latents, weights), torch.cat(alone))


def test_mixed_devices(kernels):
    *latents, weights = make(2, 3)
    with pytest.raises(ValueError, match=r"weights\[9\] is on another device but z is on cpu"):
        kernels.lstm_prior_kl(*latents, [*weights[:9], weights[9].to("meta")])
