"""The report: one HTML file that needs nothing else, and runs no script."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..data.per_image import PerImage
from ..detector import Detector
from ..runtime.files import StrPath, write_atomically
from . import plots
from .evaluation import NORMAL, Evaluation
from .gallery import Gallery, Shown
from .pictures import card
from .tally import Tally
from .text import printable

if TYPE_CHECKING:
    from ..auditing.run import Audit

CARDS_A_SET = 4


def write_score_report(
    path: StrPath, detector: Detector, source: str, tally: Tally, gallery: Gallery
) -> None:
    section = _section(detector, source, tally, gallery.unusual)
    shape, borderline = detector.preprocessing, gallery.just_flagged + gallery.just_passed
    section["borderline"] = [card(shown, shape) for shown in borderline]
    _write(path, "score.html", detector=detector, sections=[section])


def write_evaluation_report(path: StrPath, evaluation: Evaluation) -> None:
    detector, sections, charts = evaluation.detector, [], {}
    for name, batch in evaluation.sets.items():
        tally, gallery = Tally(found := evaluation.found[name][evaluation.methods[0]]), Gallery()
        tally.add(batch, found)
        gallery.add(batch, found)
        title = "Normal test images" if name == NORMAL else name
        sections.append(_section(detector, title, tally, gallery.unusual[:CARDS_A_SET]))
    if NORMAL in evaluation.sets:
        charts = {"roc": plots.roc_curves(evaluation), "densities": plots.densities(evaluation)}
    if evaluation.has_paper_scores:
        charts["latents"] = plots.ranks_and_latents(evaluation)
    values = {"sections": sections, "evaluation": evaluation, "charts": charts}
    _write(path, "evaluation.html", detector=detector, **values)


def write_audit_report(path: StrPath, source: str, audit: "Audit") -> None:
    found, gallery, images = audit.detections, Gallery(), audit.images
    gallery.choose(
        PerImage(lambda at: next(images.select(np.array([at])).each_view()), len(found)), found
    )
    (tally := Tally(found)).histogram.add(found.scores)
    borderline = gallery.just_flagged + gallery.just_passed
    _write(
        path,
        "audit.html",
        title=source,
        audit=audit,
        distribution=plots.distribution(tally),
        outliers=[card(shown, audit.preprocessing) for shown in gallery.unusual],
        borderline=[card(shown, audit.preprocessing) for shown in borderline],
    )


def _section(detector: Detector, title: str, tally: Tally, images: list[Shown]) -> dict[str, Any]:
    return {
        "title": title,
        "tally": tally,
        "distribution": plots.distribution(tally),
        "cards": [card(shown, detector.preprocessing) for shown in images],
        "borderline": [],
    }


def _write(path: StrPath, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["printable"] = printable
    write_atomically(path, environment.get_template(template).render(values).encode())
