"""DEC's settings: the reference rank (Fig. 6) and the compressor (Table 20)."""

from functools import partial

from avoid_ext.runtime.options import COMPRESSORS
from avoid_ext.scorers.compression import file_bits
from avoid_ext.training import calibrate_dec

from ..results import Results, auroc, markdown
from . import quoted
from .pair import Pair
from .scores import by_method

RANKS = (2, 4, 8, 12, 16, 20, 24, 27)
SCORES = ("C alone", "DEC", "AVOID")


def measure(pair: Pair, settings: dict[str, dict]) -> Results:
    """`settings` names each set of arguments for `calibrate_dec`."""
    detector = pair.detector()
    found = by_method(detector, pair.main_sets)
    for label, arguments in settings.items():
        complexity = calibrate_dec(detector.scorer("php"), pair.sample, **arguments)
        for name, images in pair.main_sets.items():
            scores, reward = found[name], complexity(images).numpy()
            variants = reward, scores["elbo"] + reward, scores["php"] + reward
            scores |= {f"{key}, {label}": x for key, x in zip(SCORES, variants, strict=True)}
    return found


def measure_compressors(pair: Pair) -> Results:
    found = measure(pair, {name: {"compressor": name} for name in COMPRESSORS})
    for name, images in pair.main_sets.items():
        found[name] |= {f"bits, {kind}": file_bits(images, kind) for kind in ("jpeg", "png")}
    return found


def rank_table(pairs: list[Pair]) -> str:
    rows, settings = [], {str(rank): {"n_id": rank} for rank in RANKS}
    for pair in pairs:
        found = pair.results("n_id", partial(measure, settings=settings))
        for score in SCORES:
            aurocs = [auroc(found, pair.outliers, f"{score}, {rank}") for rank in RANKS]
            rows.append([pair.title, score, *(f"{value:.1f}" for value in aurocs)])
    return markdown("The reference rank", ["Pair", "n_id", *map(str, RANKS)], rows)


def compressor_table(pairs: list[Pair]) -> str:
    rows = []
    for pair in pairs:
        found = pair.results("compressors", measure_compressors)
        for kind in COMPRESSORS:
            alone, dec, avoid = (
                f"{auroc(found, pair.outliers, f'{score}, {kind}'):.1f}" for score in SCORES
            )
            ratio = ""
            if (bits := f"bits, {kind}") in found["normal"]:
                ratio = f"{found['normal'][bits].mean() / found[pair.outliers][bits].mean():.2f}"
            dec = quoted.beside(dec, quoted.COMPRESSORS[pair.name][kind])
            rows.append([pair.title, kind.upper(), alone, dec, avoid, ratio])
    return markdown("Compressors", ["Pair", "", *SCORES, "Bits, normal / outliers"], rows)
