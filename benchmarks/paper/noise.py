"""Normal test images with Gaussian noise as the outliers (App. K.7, Eq. 68)."""

import torch

from avoid_ext.scorers.compression import file_bits

from ..quality.runs import FAULT_IMAGES
from ..results import Results, markdown
from .pair import Pair
from .quoted import NOISE, beside
from .scores import HEADER, by_method, cells

# On pixels in [0, 1], which are then clipped and rounded. The paper starts at 0.1.
SCALES = (0.01, 0.03, 0.1, 0.3, 1.0)


def measure(pair: Pair) -> Results:
    clean = pair.sets["normal"][:FAULT_IMAGES]
    noise = 255 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    sets = {str(scale): (clean + scale * noise).round().clamp(0, 255).byte() for scale in SCALES}
    sets["normal"] = clean
    found = by_method(pair.detector(), sets)
    return {name: found[name] | {"bits": file_bits(sets[name], "jpeg")} for name in sets}


def table(pairs: list[Pair]) -> str:
    rows = []
    for pair in pairs:
        found = pair.results("noise", measure)
        for scale in SCALES:
            *quoted, quoted_ratio = NOISE[pair.name].get(scale, [None] * 5)
            ratio = found[str(scale)]["bits"].mean() / found["normal"]["bits"].mean()
            aurocs = cells([found], str(scale), quoted)
            rows.append([pair.name, str(scale), *aurocs, beside(f"{ratio:.2f}", quoted_ratio)])
    return markdown("Noise", ["Fit on", "Scale", *HEADER, "JPEG bits, noisy / clean"], rows)
