"""What the package asks of a VAE, its own or anyone's. It is an `nn.Module` with

    encode(images) -> (mean, logvar)        float [B, C, H, W] in [0, 1] -> two [B, D]

and one of

    decode(z) -> params                     [B, D] -> the `params` of `ops.mixture_log_prob`
    log_likelihood(z, images) -> nats       [B], [B, H, W] or [B, C, H, W]

If it has both, `log_likelihood` is used. All other code reaches a VAE through this module.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from .. import ops
from ..runtime.chunks import CHUNK_PIXELS, FUSED_PIXELS, chunk_length, joined, map_chunks
from ..runtime.threads import torch_threads
from .vae import VAE, binarised


def is_fused(vae: Any) -> TypeGuard[VAE]:
    """Our own class runs on the kernels. A subclass may differ, and is called as any other VAE."""
    return type(vae) is VAE


def thresholds_of(vae: nn.Module) -> Tensor | None:
    """Those of a Bernoulli `VAE`, or of a subclass, which may be wrapped for bfloat16."""
    return next((part.thresholds for part in vae.modules() if isinstance(part, VAE)), None)


def encode(vae: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    """uint8 [B, C, H, W] -> the posterior's mean and log-variance, float32 [B, D]."""
    if is_fused(vae):
        return vae.posterior(images)
    with torch_threads(images.device):
        mean, logvar = vae.encode(images.float().div_(255))
    return mean.float(), logvar.float()


def encode_mean(vae: Any, images: Tensor) -> Tensor:
    return vae.posterior_mean(images) if is_fused(vae) else encode(vae, images)[0]


def chunk_length_for(vae: Any, images: Tensor, area: int) -> int:
    return chunk_length(images, area, FUSED_PIXELS if is_fused(vae) else CHUNK_PIXELS)


def in_chunks(vae: Any, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Another's VAE may keep state between its calls, so it gets one chunk at a time."""
    length = chunk_length_for(vae, images, images.shape[2:].numel())
    return joined(map_chunks(function, images, length, shared=is_fused(vae)))


def sample(mean: Tensor, logvar: Tensor, noise: Tensor) -> Tensor:
    return mean + torch.exp(0.5 * logvar) * noise


def log_likelihood(vae: Any, z: Tensor, images: Tensor, *, per_pixel: bool = False) -> Tensor:
    """log p(images | z) in nats: [B], or [B, H, W] with a total spread evenly if that is all."""
    if is_fused(vae):
        return vae.log_prob(z, images, per_pixel=per_pixel)
    with torch_threads(images.device):
        if not hasattr(vae, "log_likelihood"):
            observed = binarised(images, thresholds_of(vae))
            return ops.mixture_log_prob(vae.decode(z), observed, per_pixel=per_pixel)
        nats: Tensor = vae.log_likelihood(z, images.float() / 255).float()
    height, width = images.shape[2:]
    if nats.dim() == 1:
        spread = (nats / (height * width))[:, None, None]
        return spread.expand(-1, height, width) if per_pixel else nats
    if nats.dim() == 4:
        nats = nats.sum(1)
    return nats if per_pixel else nats.sum((1, 2))


def standard_kl(mean: Tensor, logvar: Tensor) -> Tensor:
    """KL(q(z | x) || N(0, I)) in nats, [B]."""
    return 0.5 * (mean.square() + torch.expm1(logvar) - logvar).sum(1)


def private_copy(vae: nn.Module) -> nn.Module:
    """In float32. A module may keep results of its last pass, which `deepcopy` alone refuses."""
    kept = [value for module in vae.modules() for value in vars(module).values()]
    results = {id(x): x.detach().clone() for x in kept if isinstance(x, Tensor) and not x.is_leaf}
    copy = deepcopy(vae, results).float()
    if isinstance(copy, VAE):
        copy.reduced = False
    return copy


@torch.no_grad()
def check_vae(vae: Any, images: Tensor) -> int:
    """Tries a VAE on a few uint8 images, and returns its latent size."""
    if not isinstance(vae, nn.Module) or not hasattr(vae, "encode"):
        raise TypeError(f"vae must be an nn.Module with encode(images), got {type(vae).__name__}")
    if not hasattr(vae, "decode") and not hasattr(vae, "log_likelihood"):
        raise TypeError("vae needs decode(z) or log_likelihood(z, images)")
    return _check_outputs(vae, images)


def _check_outputs(vae: Any, images: Tensor) -> int:
    batch, _, height, width = shape = tuple(images.shape)
    try:
        posterior = vae.encode(images.float() / 255)
    except RuntimeError as error:
        raise ValueError(
            f"vae.encode fails on images of shape {shape}; set size= to the VAE's own: {error}"
        ) from error
    parts = posterior if isinstance(posterior, tuple | list) else [posterior]
    shapes = [tuple(getattr(part, "shape", ())) for part in parts]
    if len(shapes) != 2 or shapes[0] != shapes[1] or shapes[0][:-1] != (batch,):
        raise ValueError(f"vae.encode must return (mean, logvar), each [{batch}, D], got {shapes}")
    if hasattr(vae, "log_likelihood"):
        found = tuple(vae.log_likelihood(posterior[0], images.float() / 255).shape)
        if found not in [(batch,), (batch, height, width), shape]:
            raise ValueError(
                "vae.log_likelihood must return [B], [B, H, W] or [B, C, H, W] "
                f"for images of shape {shape}, got {found}"
            )
    mean, logvar = (part.float() for part in posterior)
    if not (log_likelihood(vae, mean, images) - standard_kl(mean, logvar)).isfinite().all():
        raise ValueError("the VAE gives NaN or infinity on the training images")
    return int(mean.shape[1])
