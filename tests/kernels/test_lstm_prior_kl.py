import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from avoid_kernels import lstm_prior_kl, lstm_prior_loss, reference
from prior_cases import assert_gradients, assert_kl, convert, make, network


def check(arguments, device):
    assert_kl(lstm_prior_kl(*convert(arguments, device)), arguments)


def test_the_twin_is_an_lstm_and_torchs_own_kl():
    lstm, head = (part.double() for part in network())
    z, mean, logvar, _ = convert(make(3, 7), torch.float64)
    previous = torch.cat([z.new_zeros(3, 1), z[:, :-1]], dim=1)
    prior_mean, prior_logvar = head(lstm(previous[..., None])[0]).unbind(-1)
    want = kl_divergence(
        Normal(mean, (logvar / 2).exp()), Normal(prior_mean, (prior_logvar / 2).exp())
    )
    weights = [*lstm.parameters(), *head.parameters()]
    assert_close(reference.lstm_prior_kl(z, mean, logvar, weights), want.sum(1))


@pytest.mark.parametrize(
    ("batch", "steps"),
    [(1, 1), (1, 200), (2, 49), (3, 2), (5, 48), (7, 97), (16, 13), (50, 5), (203, 9), (2, 1000)],
)
def test_equals_float64(device, batch, steps):
    check(make(batch, steps), device)


@pytest.mark.parametrize(("batch", "steps"), [(1, 1), (1, 50), (11, 19), (400, 2), (0, 5), (3, 0)])
def test_gradients_equal_float64(device, batch, steps):
    assert_gradients(
        torch.ops.avoid_ext.lstm_prior_kl_gradients, convert(make(batch, steps), device)
    )


def test_the_loss_is_the_mean(device):
    *latents, weights = convert(make(7, 5), device)
    leaves = [x.requires_grad_() for x in (*latents, *weights)]
    loss, mean = 2 * lstm_prior_loss(*latents, weights), 2 * lstm_prior_kl(*latents, weights).mean()
    assert_close(
        [loss, *torch.autograd.grad(loss, leaves)],
        [mean, *torch.autograd.grad(mean, leaves)],
        rtol=1e-4,
        atol=1e-4,
    )


def test_saturated_gates(device):
    z, mean, logvar, weights = make(4, 30)
    check((z * 1e4, mean * 100, logvar * 5, weights), device)


def test_sliced_tensors(device):
    z, mean, logvar, weights = make(6, 20)
    weights = [w.t().contiguous().t() for w in weights]
    check((z[::2, ::2], mean[:3, 5:15], logvar.t()[:3, :1].expand(3, 10), weights), device)


@pytest.mark.parametrize(("batch", "steps"), [(0, 5), (3, 0)])
def test_empty(device, batch, steps):
    check(make(batch, steps), device)


def test_nan_stays_in_its_sample(device):
    z, mean, logvar, weights = convert(make(4, 6), device)
    z[0, 2] = mean[1, 2] = logvar[2, 2] = torch.nan
    assert lstm_prior_kl(z, mean, logvar, weights).isnan().tolist() == [True, True, True, False]


def test_result_does_not_depend_on_the_batch(device):
    *latents, weights = convert(make(23, 60), device)
    alone = lstm_prior_kl(*(x[11:12] for x in latents), weights)
    assert_close(lstm_prior_kl(*latents, weights)[11:12], alone, rtol=1e-6, atol=0)


def test_gradient_matches_finite_differences(device):
    arguments = make(3, 8)
    *latents, weights = convert(arguments, device)
    leaves = [x.clone().requires_grad_() for x in (*latents, *weights)]
    gradients = torch.autograd.grad(lstm_prior_kl(*leaves[:3], leaves[3:]).sum(), leaves)
    for index, gradient in enumerate(gradients):
        direction = torch.randn(gradient.shape, dtype=torch.float64)
        totals = []
        for step in (1e-7, -1e-7):
            moved = [x.detach().cpu().double() for x in leaves]
            moved[index] += step * direction
            totals.append(reference.lstm_prior_kl(*moved[:3], moved[3:]).sum())
        slope = (totals[0] - totals[1]) / 2e-7
        assert_close((gradient.cpu() * direction).sum(), slope, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_opcheck(requires_grad):
    arguments = make(2, 2)
    for tensor in (*arguments[:3], *arguments[3]):
        tensor.requires_grad_(requires_grad)
    torch.library.opcheck(torch.ops.avoid_ext.lstm_prior_kl, arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda z, m, v, w: (z[0], m, v, w), r"z must have shape \[B, D\]"),
        (lambda z, m, v, w: (z.double(), m, v, w), "z must be float32.*Double"),
        (lambda z, m, v, w: (z, m[:1], v, w), r"mean must be float32 of shape \[2, 5\]"),
        (lambda z, m, v, w: (z, m, v[:, 1:], w), r"logvar must be .* got Float\[2, 4\]"),
        (lambda z, m, v, w: (z, m, v, w[:9]), "got 9 tensors"),
        (lambda z, m, v, w: (z, m, v, []), "got 0 tensors"),
        (lambda z, m, v, w: (z, m, v, [w[0], w[1].t(), *w[2:]]), r"weights\[1\] .*\[256, 64\]"),
        (lambda z, m, v, w: (z, m, v, [*w[:9], w[9].half()]), r"weights\[9\] must be float32"),
    ],
)
def test_bad_arguments(device, change, message):
    with pytest.raises(ValueError, match=message):
        torch.ops.avoid_ext.lstm_prior_kl(*change(*convert(make(2, 5), device)))
