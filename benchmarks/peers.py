"""Our scores on our weights without our kernels, each stage in the runtime that is fastest at
it."""

from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from avoid_ext.evidence.joint import Joint
from avoid_ext.models import VAE, sample
from avoid_ext.scorers import AVOID
from avoid_ext.scorers.dec import tent
from avoid_kernels import reference, statistics_sizes

from . import stock
from .runtimes import Chunks, Runner, Stage, best, compiled, exported, in_torch

CHUNK_IMAGES = {"cpu": 32, "cuda": 1024}
TRIAL_CHUNKS = 4


def _packed(*parts: Tensor) -> Tensor:
    """A stage takes one tensor."""
    return torch.cat([part.flatten(1).float() for part in parts], dim=1)


@cache
def _decoder(vae: VAE, relaid: bool) -> Stage:
    def log_prob(packed: Tensor) -> Tensor:
        latent = vae.architecture.latent
        images, params = packed[:, latent:].unflatten(1, vae.shape), vae.decode(packed[:, :latent])
        return reference.mixture_log_prob(
            stock.relay(params) if relaid else params, images, per_pixel=True
        )

    return Stage(log_prob, vae)


@cache
def _stages(scorer: Joint | AVOID, vae: VAE) -> dict[str, Stage]:
    if isinstance(scorer, AVOID):

        def posterior(images: Tensor) -> Tensor:
            mean, logvar = (part.float() for part in vae.posterior(images))
            return _packed(sample(mean, logvar, scorer.noise), mean, logvar)

        return {
            "encoder": Stage(posterior, vae, scorer),
            "prior": Stage(
                lambda x: stock.prior_kl(scorer.prior, *x.chunk(3, dim=1)), scorer.prior
            ),
        }
    (colours, height, width), extractor = vae.shape, scorer.extractors[-1]
    sizes = [*statistics_sizes(colours), vae.architecture.latent, height * width]

    def evidence(packed: Tensor) -> Tensor:
        texture, outline, levels, latent, log_prob = packed.split(sizes, dim=1)
        nll = reference.window_means(-log_prob.unflatten(1, (height, width)), extractor.window)[1]
        features = {"texture": texture, "outline": outline, "levels": levels, "latent": latent}
        features |= {"nll": torch.asinh(nll / extractor.nll_scale), "chroma": 0 * nll[:, :1]}
        return scorer.fusion(
            scorer.fusion.surprises([x(features, False).values for x in scorer.kinds])
        )

    return {
        "encoder": Stage(vae.posterior_mean, vae),
        "statistics": Stage(partial(reference.image_statistics, dtype=torch.float32)),
        "evidence": Stage(evidence, scorer),
    }


_runners: dict[tuple, dict[str, Runner]] = {}
_choices: dict[tuple, tuple[str, Runner]] = {}


@dataclass(frozen=True)
class Peer:
    """`vae` is the scorer's in float32. With `stock`, only PyTorch's own forms take part."""

    scorer: Joint | AVOID
    vae: VAE
    reduced: bool
    stock: bool = False

    def __call__(self, images: Tensor, names: dict[str, str] | None = None) -> Tensor:
        """The first call at a size chooses. `names` gets the runtime of each stage."""
        stages, chunks = (
            _stages(self.scorer, self.vae),
            images.split(CHUNK_IMAGES[images.device.type]),
        )
        run = partial(self._run, {} if names is None else names)
        latents = run("encoder", stages["encoder"], chunks)
        size = self.vae.architecture.latent
        inputs = [_packed(x[:, :size], chunk) for x, chunk in zip(latents, chunks, strict=True)]
        log_probs = run("decoder", _decoder(self.vae, False), inputs)
        if isinstance(self.scorer, Joint):
            statistics = run("statistics", stages["statistics"], chunks)
            return torch.cat(
                run(
                    "evidence",
                    stages["evidence"],
                    list(map(_packed, statistics, latents, log_probs)),
                )
            )
        complexity, kl = self.scorer.complexity, torch.cat(run("prior", stages["prior"], latents))
        ranks = torch.cat(run("rank", complexity, chunks))
        return (
            torch.cat(log_probs).sum((1, 2)) - kl + complexity.weight * tent(ranks, complexity.n_id)
        )

    def _run(self, names: dict[str, str], name: str, stage, chunks: Chunks) -> list[Tensor]:
        reduced = self.reduced and name in ("encoder", "decoder", "prior")
        key, trial = (stage, chunks[0].shape, reduced), chunks[:TRIAL_CHUNKS]
        if (*key, self.stock) not in _choices:
            if key not in _runners:
                _runners[key] = self._runners(name, stage, trial, reduced)
            allowed = {k: x for k, x in _runners[key].items() if "PyTorch" in k or not self.stock}
            _choices[*key, self.stock] = best(allowed, trial)
        names[name], runner = _choices[*key, self.stock]
        return runner(chunks)

    def _runners(self, name: str, stage, trial: Chunks, reduced: bool) -> dict[str, Runner]:
        if name == "rank":  # no other runtime has a singular value decomposition
            searches = stock.RANKS.items()
            return {
                f"PyTorch {k}": in_torch(partial(x, tolerance=stage.tolerance)) for k, x in searches
            }
        runners = {"PyTorch": in_torch(stage, reduced), **exported(stage, trial, reduced)}
        if name == "prior":  # the compiler leaves an LSTM as it is
            return runners | {"PyTorch float32": in_torch(stage)}
        relaid = _decoder(self.vae, True) if name == "decoder" else stage
        return runners | {"compiled PyTorch": compiled(relaid, trial[0], reduced)}
