"""The report: one HTML file that needs nothing else, and runs no script."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..detector import Detector
from ..runtime.files import StrPath, write_atomically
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
    detector, method = evaluation.detector, evaluation.methods[0]
    sections = []
    for name, batch in evaluation.sets.items():
        tally = Tally(found := evaluation.found[name][method])
        tally.add(batch, found)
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
        ranks_and_latents=evaluation.has_paper_scores and plots.ranks_and_latents(evaluation),
    )


def _section(detector: Detector, title: str, tally: Tally, most: int | None) -> dict[str, Any]:
    return {
        "title": title,
        "tally": tally,
        "distribution": plots.distribution(tally),
        "cards": cards(tally.unusual[:most], detector.preprocessing),
    }


def _write(path: StrPath, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["printable"] = printable
    write_atomically(path, environment.get_template(template).render(values).encode())
