"""The baseline: the same computations written well in stock PyTorch, with none of our kernels."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
import torch._inductor.config
from torch import Tensor, nn

from avoid_ext.models import VAE, LSTMPrior, encode, sample
from avoid_ext.scorers import AVOID
from avoid_kernels import reference

from .timing import fastest


def variants(function: Callable, device: torch.device) -> dict[str, Callable]:
    """Eager and compiled. On a GPU, the compiled one replays CUDA graphs."""
    mode = "reduce-overhead" if device.type == "cuda" else None
    return {"eager": function, "compiled": torch.compile(function, dynamic=False, mode=mode)}


def relaid_log_prob(params: Tensor, images: Tensor) -> Tensor:
    """The compiled likelihood is faster on contiguous params, by more than a copy costs."""
    return reference.mixture_log_prob(_contiguous(params), images)


@torch.compiler.disable  # or the compiler would leave the copy out
def _contiguous(tensor: Tensor) -> Tensor:
    return tensor.contiguous()


def likelihood_variants(using: Callable[[Callable], Callable], device: torch.device):
    """`using` builds the function to time around a likelihood."""
    relaid = variants(using(relaid_log_prob), device)["compiled"]
    return {**variants(using(reference.mixture_log_prob), device), "compiled, relaid": relaid}


def ranks_by_svd(images: Tensor, tolerance: float) -> Tensor:
    return reference.rank_search(images, tolerance, torch.float32)


def ranks_by_gram(images: Tensor, tolerance: float) -> Tensor:
    """In float64, because float32 would lose the small singular values."""
    matrices = (images if images.shape[2] <= images.shape[3] else images.mT).double()
    values = torch.linalg.eigvalsh(matrices @ matrices.mT).clamp(min=0).sqrt().flip(2)
    return 1 + (reference.rank_errors(values, images[0, 0].numel()) > tolerance).sum(1)


RANKS = {"`svdvals`": ranks_by_svd, "`eigvalsh`": ranks_by_gram}


def prior_kl(prior: LSTMPrior, z: Tensor, mean: Tensor, logvar: Tensor) -> Tensor:
    """`nn.LSTM`'s kernel, which runs on oneDNN or cuDNN, then the head on all steps at once."""
    return reference.gaussian_kl(mean, logvar, *(part.float() for part in prior(z)))


class StockVAE(VAE):
    """For training: torch's own linear layers, and the likelihood in plain torch."""

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.to_posterior.__class__ = self.from_latent.__class__ = nn.Linear

    def log_likelihood(self, z: Tensor, images: Tensor) -> Tensor:
        return reference.mixture_log_prob(self.decode(z), (images * 255).round().byte())


def in_pieces(function: Callable, size: int, *tensors: Tensor) -> Tensor:
    pieces = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    if len(tensors[0]) <= size:
        return function(*tensors)
    return torch.cat([function(*piece).clone() for piece in pieces])  # a graph reuses its output


def best(functions: dict[str, Callable], sizes: Iterable[int], *tensors: Tensor):
    """The name and the function that is fastest on `tensors`, at any of the chunk sizes."""
    options = {
        f"{name} by {size}": partial(in_pieces, function, size)
        for name, function in functions.items()
        for size in {min(size, len(tensors[0])) for size in sizes}
    }
    name = fastest({name: partial(option, *tensors) for name, option in options.items()})
    return name, options[name]


@torch.no_grad()
def avoid(ours: AVOID, trial: Tensor, precision: str) -> tuple[str, Callable[[Tensor], Tensor]]:
    """AVOID on our scorer's own weights, each of its three stages as it is fastest on `trial`."""
    device, complexity = trial.device, ours.complexity
    sizes = (1024, 4096) if trial.is_cuda else (16, 64)

    def reconstruct(log_prob: Callable, images: Tensor) -> Tensor:
        mean, logvar = encode(ours.vae, images)
        z = sample(mean, logvar, ours.noise)
        likelihood = log_prob(ours.vae.decode(z), images)
        return torch.cat([likelihood[:, None], z, mean, logvar], dim=1)

    def kl(reduced: bool, latents: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=reduced):
            return prior_kl(ours.prior, *latents.chunk(3, dim=1))

    # Freezing lets the compiler treat the weights as constants, and pack them for the libraries.
    with torch._inductor.config.patch(freezing=True):
        networks = likelihood_variants(lambda log_prob: partial(reconstruct, log_prob), device)
        name, network = best(networks, sizes, trial)
    kls = {str(reduced): partial(kl, reduced) for reduced in {False, precision == "bfloat16"}}
    _, divergence = best(kls, sizes, network(trial)[:, 1:].clone())
    searches = {key: partial(rank, tolerance=complexity.tolerance) for key, rank in RANKS.items()}
    _, ranks = best(searches, [4 * sizes[-1]], trial)

    @torch.no_grad()
    def score(images: Tensor) -> Tensor:
        outputs = network(images)
        reward = complexity.weight * (1 - (ranks(images) - complexity.n_id).abs() / complexity.n_id)
        return outputs[:, 0] - divergence(outputs[:, 1:]) + reward

    return name, score
