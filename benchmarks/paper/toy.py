"""The paper's argument on points in the plane (Figs. 1, 2 and 8), with its picture, `toy.png`."""

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.distributions import Normal

from ..results import Results, auroc, cached, markdown
from .pair import Pair
from .toy_models import AggregatePosterior, DeepVAE, LinearVAE

# The distance of each mode from the origin on both axes, training points, layers (1 is linear).
CASES = {
    "One mode, linear": (0, 5000, 1),
    "Two modes, linear": (3, 10_000, 1),
    "Two modes, 3 layers": (3, 10_000, 3),
    "Two modes, 10 layers": (3, 100_000, 10),
}
TEST_POINTS = 5000
AXIS = torch.linspace(-6, 6, 121, dtype=torch.float64)  # of the picture


def draw(count: int, offset: float) -> Tensor:
    """Half from each of N(±(offset, offset), I), and centred, as the closed form assumes."""
    signs = torch.arange(count)[:, None] % 2 * 2 - 1
    points = torch.randn(count, 2, dtype=torch.float64) + offset * signs
    return points - points.mean(0)


def log_density(points: Tensor, offset: float) -> Tensor:
    modes = (Normal(centre, 1).log_prob(points).sum(1) for centre in (-offset, offset))
    return torch.logaddexp(*modes) - np.log(2)


def measure(offset: float, count: int, layers: int) -> Results:
    """The outliers are N(0, I), which lies between two modes."""
    torch.manual_seed(0)
    train, model = draw(count, offset), {}
    vae = (LinearVAE() if layers == 1 else DeepVAE(layers)).fit(train).requires_grad_(False)
    if layers == 1:
        model["distance"] = LinearVAE().solve(train).distance(vae)
    aggregate = AggregatePosterior(vae, train[:TEST_POINTS])
    model |= {"divergence": aggregate.divergence(), "aggregate": aggregate.log_density}
    sets = {
        "normal": draw(TEST_POINTS, offset),
        "between": draw(TEST_POINTS, 0),
        "plane": torch.cartesian_prod(AXIS, AXIS),
    }
    return {"model": model} | {
        name: {"truth": log_density(x, offset), "elbo": vae.elbo(x), "php": aggregate.php(x)}
        for name, x in sets.items()
    }


def picture(cases: dict[str, Results]) -> Figure:
    figure = Figure(figsize=(9, 8.4), layout="constrained")
    titles = {"truth": "p(x)", "elbo": "exp ELBO", "php": "exp PHP"}
    z = AggregatePosterior.z
    for row, (name, found) in zip(figure.subplots(len(cases), 4), cases.items(), strict=True):
        row[0].plot(z, np.exp(found["model"]["aggregate"]), label="q(z)")
        row[0].plot(z, Normal(0, 1).log_prob(z).exp(), "--", label="N(0, 1)")
        row[0].set(xlim=(-4, 4), ylabel=name, yticks=[])
        for axes, (key, title) in zip(row[1:], titles.items(), strict=True):
            density = np.exp(found["plane"][key]).reshape(len(AXIS), -1).T
            axes.pcolormesh(AXIS, AXIS, density, cmap="Blues", vmin=0)
            axes.set(title=title, xticks=[-3, 0, 3], yticks=[-3, 0, 3], aspect=1)
    figure.axes[0].legend(frameon=False, loc="upper left", fontsize="small", handlelength=1)
    return figure


def table(pairs: list[Pair]) -> str:
    """Of the pairs it takes only the output folder."""
    output, cases, rows = pairs[0].output, {}, []
    for name, case in CASES.items():
        path = output / "toy-{}-{}-{}.npz".format(*case)
        found = cases[name] = cached(path, lambda case=case: measure(*case))
        model, normal = found["model"], found["normal"]
        scores = ("truth", "elbo", "php") if case[0] else ()
        aurocs = [f"{auroc(found, 'between', score):.1f}" for score in scores] or [""] * 3
        usual = (normal["elbo"] - normal["truth"]).mean()
        excess = (found["plane"]["elbo"] - found["plane"]["truth"])[len(AXIS) ** 2 // 2]
        distance = f"{model['distance']:.0e}" if "distance" in model else ""
        rows.append(
            [name, f"{model['divergence']:.3f}", f"{usual:.2f}", f"{excess:.1f}", *aurocs, distance]
        )
    picture(cases).savefig(output / "toy.png", dpi=80)
    header = [
        "",
        "KL(q(z) ‖ N(0, 1))",
        "ELBO - log p(x)",
        "At the origin",
        "AUROC of p(x)",
        "ELBO",
        "PHP",
    ]
    return markdown("Points in the plane", [*header, "Trained less closed form"], rows)
