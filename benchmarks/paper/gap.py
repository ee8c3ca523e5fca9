"""The ELBO's gap between normal images and outliers, split as in Eq. 8:

    gap = [KL(q_outliers(z) || N(0, I)) - KL(q_normal(z) || N(0, I))] + the rest (Ent-Mut)

Here q(z), the mean of a set's posteriors, has no closed form, so its divergence is bracketed.
"""

import numpy as np
import torch
from sklearn.mixture import GaussianMixture
from torch import Tensor
from torch.distributions import Normal

from avoid_ext.models import encode, sample
from avoid_ext.runtime.chunks import chunks
from avoid_ext.training import negative_elbo

from ..results import Results, auroc, markdown
from .pair import Pair
from .scores import by_method

DRAWS = 8  # of z for each image, for the Gaussian's fit


def divergence_bounds(mean: Tensor, logvar: Tensor) -> tuple[Tensor, Tensor]:
    """Two [N / 2], whose means lie below and above KL(q(z) || N(0, I)), from posteriors [N, D].

    Below: log r(z) - log N(z), for a Gaussian r that is fitted to the other half of the images.
    Above: the same for the mixture of these N posteriors, which holds the one that z came from.
    """
    noise = torch.randn(DRAWS, *mean.shape, generator=torch.Generator().manual_seed(0))
    fitting, judged = sample(mean, logvar, noise).double().chunk(2, dim=1)
    z = judged[0]
    gaussian = GaussianMixture(random_state=0).fit(fitting.flatten(0, 1).numpy())
    posteriors = Normal(mean, (0.5 * logvar).exp())
    mixture = torch.stack([posteriors.log_prob(one).sum(1).logsumexp(0) for one in z.float()])
    prior = Normal(0, 1).log_prob(z).sum(1)
    below = torch.from_numpy(gaussian.score_samples(z.numpy())) - prior
    return below, mixture - np.log(len(mean)) - prior


def measure(pair: Pair) -> Results:
    detector = pair.detector()
    found, vae = by_method(detector, pair.main_sets), detector.scorer("elbo").vae
    generator = torch.Generator().manual_seed(1)  # a draw that all share would not average out
    for name, images in pair.main_sets.items():
        mean, logvar = encode(vae, images)
        found[name]["below"], found[name]["above"] = divergence_bounds(mean, logvar)
        z = sample(mean, logvar, torch.randn(mean.shape, generator=generator))
        found[name]["prior"] = Normal(0, 1).log_prob(z).sum(1)
        found[name]["loss"] = torch.cat(
            [negative_elbo(vae, chunk, generator) for chunk in chunks(images)]
        )
    return found


def column(pair: Pair) -> dict[str, str]:
    found = pair.results("gap", measure)
    normal, odd = ({key: x.mean() for key, x in found[name].items()} for name in pair.main_sets)
    normal["below"], odd["below"] = max(normal["below"], 0), max(odd["below"], 0)
    gap, scored = odd["loss"] - normal["loss"], normal["elbo"] - odd["elbo"]
    low, high = odd["below"] - normal["above"], odd["above"] - normal["below"]
    return {
        "The ELBO's gap": f"{gap:,.0f}",
        "KL(q(z) ‖ N(0, I)), normal images": f"{normal['below']:.0f} to {normal['above']:.0f}",
        "The same, outliers": f"{odd['below']:.0f} to {odd['above']:.0f}",
        "The prior's term": f"{low:.0f} to {high:.0f}",
        "The rest": f"{gap - high:,.0f} to {gap - low:,.0f}",
        "What DEC adds to the gap": f"{normal['dec'] - odd['dec'] - scored:,.0f}",
        "AUROC of log N(z; 0, I)": f"{auroc(found, pair.outliers, 'prior'):.1f}",
    }


def table(pairs: list[Pair]) -> str:
    columns = [column(pair) for pair in pairs]
    rows = [[label, *(cells[label] for cells in columns)] for label in columns[0]]
    return markdown("The gap", ["Nats", *(pair.title for pair in pairs)], rows)
