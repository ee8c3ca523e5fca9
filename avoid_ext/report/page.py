"""The report: one HTML file that needs nothing else, and runs no script."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..detector import Detector
from ..files import StrPath, write_atomically
from . import plots
from .evaluation import NORMAL, Evaluation
from .pictures import cards
from .tally import Tally
from .text import printable

CARDS_A_SET = 4


def write_score_report(path: StrPath, detector: Detector, source: str, tally: Tally) -> None:
    sections = [_section(detector, source, tally, None)]
    _write(path, "score.html", detector=detector, sections=sections)


def write_evaluation_report(path: StrPath, evaluation: Evaluation) -> None:
    detector, method = evaluation.detector, next(iter(evaluation.thresholds))
    sections = []
    for name, batch in evaluation.sets.items():
        tally = Tally(detector.calibration, method, evaluation.alpha)
        tally.add(batch, evaluation.scores[name][method])
        title = "Normal test images" if name == NORMAL else name
        sections.append(_section(detector, title, tally, CARDS_A_SET))
    _write(
        path,
        "evaluation.html",
        detector=detector,
        sections=sections,
        evaluation=evaluation,
        roc_curves=plots.roc_curves(evaluation),
        densities=plots.densities(evaluation),
        ranks_and_latents=plots.ranks_and_latents(evaluation),
    )


def _section(detector: Detector, title: str, tally: Tally, most: int | None) -> dict[str, Any]:
    return {
        "title": title,
        "tally": tally,
        "distribution": plots.distribution(tally),
        "cards": cards(detector, tally)[:most],
    }


def _write(path: StrPath, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["printable"] = printable
    write_atomically(path, environment.get_template(template).render(values).encode())
