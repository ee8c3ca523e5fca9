"""The report's charts. Each function returns a picture that a page can embed."""

import io
from collections.abc import Iterator
from itertools import cycle
from pathlib import PurePath

import numpy as np
import torch
from matplotlib import color_sequences
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType
from sklearn.manifold import TSNE

from avoid_kernels.reference import rank_errors

from .. import ops
from ..data.views import luma, view
from ..detector import Detector
from ..models import encode
from ..models.protocol import in_chunks
from .evaluation import NORMAL, Evaluation
from .metrics import roc
from .pictures import data_url
from .tally import Tally
from .text import printable

NORMAL_COLOUR, ALARM_COLOUR = "#4c78a8", "#d1495b"
CURVE_IMAGES, EMBEDDED_IMAGES = 500, 1500  # of each set, and of all together


def distribution(tally: Tally) -> str:
    figure, (axes,) = _panels(1, 1, 9.6, 2.4)
    histogram = tally.histogram
    edges, normal, scored = histogram.bars()
    axes.stairs(normal, edges, fill=True, color=NORMAL_COLOUR, alpha=0.4, label="normal images")
    axes.stairs(scored, edges, color="#222222", linewidth=1.5, label="scored images")
    threshold = float(histogram.to_axis(tally.threshold))
    axes.axvline(threshold, color=ALARM_COLOUR, linestyle="--", label="flagged to the left")
    ticks = histogram.from_axis(np.linspace(edges[0], edges[-1], 9)[1:-1])
    steps = 10 ** np.floor(np.log10(np.gradient(ticks)))
    ticks = np.unique(np.round(ticks / steps) * steps) + 0  # the sum has no negative zero
    axes.set_xticks(histogram.to_axis(ticks), [f"{tick:.6g}" for tick in ticks])
    axes.set(xlabel=f"{tally.method} score (far ones are drawn closer)", ylabel="% of images")
    axes.legend(frameon=False)
    return _embed(figure)


def roc_curves(evaluation: Evaluation) -> str:
    figure, panels = _grid(len(evaluation.outliers))
    for axes, name in zip(panels, evaluation.outliers, strict=True):
        for method in evaluation.methods:
            scores = evaluation.scores(NORMAL, method), evaluation.scores(name, method)
            axes.plot(*roc(*scores), label=method)
        axes.set(title=_label(name), xlabel="normal images flagged", ylabel="outliers flagged")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False
    )
    return _embed(figure)


def densities(evaluation: Evaluation) -> str:
    figure, panels = _grid(len(evaluation.methods))
    for axes, (method, normal) in zip(panels, evaluation.found[NORMAL].items(), strict=True):
        low, high = np.quantile(normal.scores.astype(float), [0.01, 0.99])
        span = max(high - low, 1.0)
        edges = np.linspace(low - 2 * span, high + span, 70)
        for name, colour in _sets(evaluation):
            scores = evaluation.scores(name, method).astype(float).clip(edges[0], edges[-1])
            shares = 100 * np.histogram(scores, edges)[0] / len(scores)
            axes.stairs(shares, edges, color=colour, fill=name == NORMAL, alpha=0.8)
        axes.axvline(normal.threshold, color="#222222", linestyle="--", linewidth=1)
        axes.set(title=method, ylabel="% of images", ylim=(0, 25))
        axes.locator_params(axis="x", nbins=4)
    _legend(figure, evaluation)
    return _embed(figure)


@torch.no_grad()
def ranks_and_latents(evaluation: Evaluation) -> str:
    """The paper's Fig. 4 and Fig. 3."""
    figure, (ranks, latents) = _panels(1, 2, 9.6, 4.4)
    detector = evaluation.detector
    scorer = detector.scorer(detector.fitted_methods[-1])
    vae = scorer.get_submodule("vae")
    means = []
    for name, colour in _sets(evaluation):
        first = evaluation.sets[name].images[:CURVE_IMAGES]
        images = torch.cat([view(_in_channels(x[None], detector), scorer.thumbnail) for x in first])
        errors = rank_errors(ops.singular_values(images), images[0, 0].numel()).mean(0)
        ranks.plot(range(1, len(errors) + 1), errors, color=colour)
        some = images[: max(1, EMBEDDED_IMAGES // len(evaluation.sets))].to(detector.device)
        means.append(in_chunks(vae, lambda chunk: encode(vae, chunk)[0], some).cpu().nan_to_num())
    ranks.set(title="Error left at each rank", xlabel="rank", ylabel="mean RMS error, grey levels")

    points = torch.cat(means).numpy()
    embedding = TSNE(perplexity=min(30, len(points) / 3), init="random", random_state=0)
    places = torch.from_numpy(embedding.fit_transform(points)).split([len(part) for part in means])
    for (_, colour), part in zip(_sets(evaluation), places, strict=True):
        latents.scatter(part[:, 0], part[:, 1], s=6, color=colour, linewidths=0)
    latents.set(title="t-SNE of the posterior means", xticks=[], yticks=[])
    _legend(figure, evaluation)
    return _embed(figure)


def _in_channels(images: torch.Tensor, detector: Detector) -> torch.Tensor:
    return luma(images) if images.shape[1] > detector.preprocessing.channels else images


def _sets(evaluation: Evaluation) -> Iterator[tuple[str, ColorType]]:
    return zip(evaluation.sets, cycle(color_sequences["tab10"]))


def _label(name: str) -> str:
    """Between two dollar signs, matplotlib would read a name as a formula."""
    short = PurePath(name).name or name
    return "normal" if name == NORMAL else printable(short).replace("$", r"\$")


def _legend(figure: Figure, evaluation: Evaluation) -> None:
    handles = [figure.axes[0].plot([], [], color=colour)[0] for _, colour in _sets(evaluation)]
    labels = [_label(name) for name in evaluation.sets]
    figure.legend(handles, labels, loc="outside upper center", ncols=5, frameon=False)


def _grid(count: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2 if count == 4 else 3)
    rows = -(-count // columns)
    figure, panels = _panels(rows, columns, 9.6, 0.5 + 2.7 * rows)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _panels(rows: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, height), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _embed(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=160)
    return data_url(file.getvalue(), "png")
