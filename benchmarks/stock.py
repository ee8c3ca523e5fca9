"""The baseline: the same computations written well in stock PyTorch, with none of our kernels."""

from collections.abc import Callable

import torch
import torch._inductor.config
from torch import Tensor

from avoid_ext.models import VAE, LSTMPrior
from avoid_kernels import reference


def variants(function: Callable, device: torch.device) -> dict[str, Callable]:
    """Eager and compiled. On a GPU, the compiled one replays CUDA graphs."""
    mode = "reduce-overhead" if device.type == "cuda" else None
    return {"eager": function, "compiled": torch.compile(function, dynamic=False, mode=mode)}


def relaid_log_prob(params: Tensor, images: Tensor) -> Tensor:
    """The compiled likelihood is faster on contiguous params, by more than a copy costs."""
    return reference.mixture_log_prob(relay(params), images)


@torch.compiler.disable  # or the compiler would leave the copy out
def relay(tensor: Tensor) -> Tensor:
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
    """For training: torch's own layers, and the likelihood in plain torch."""

    def log_likelihood(self, z: Tensor, images: Tensor) -> Tensor:
        return reference.mixture_log_prob(self.decode(z), (images * 255).round().byte())


def in_pieces(function: Callable, size: int, *tensors: Tensor) -> Tensor:
    pieces = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    if len(tensors[0]) <= size:
        return function(*tensors)
    return torch.cat([function(*piece).clone() for piece in pieces])  # a graph reuses its output
