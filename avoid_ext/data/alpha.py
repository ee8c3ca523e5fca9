"""Drops the alpha channel, unless the picture lies in it."""

import numpy as np

from .records import Array

HIDDEN_SHARE = 0.5  # of the opaque pixels, which have the very colour of the transparent ones
LEAST_PAGE = 0.25  # of the pixels are transparent; fewer are the corners of a picture in colours


def without_alpha(values: Array) -> Array:
    """[N, 1 to 4, H, W] -> [N, 1 or 3, H, W]; a view, unless some image needs its alpha."""
    if values.shape[1] % 2:
        return values
    colours, alpha = values[:, :-1], values[:, -1]
    varying = np.flatnonzero(alpha.min((1, 2)) < alpha.max((1, 2)))
    if not (drawn := [at for at in varying if _lies_in_alpha(colours[at], alpha[at])]):
        return colours
    white = 1.0 if values.dtype.kind == "f" else 65535 if values.dtype.itemsize == 2 else 255
    colours = colours.copy()
    for at in drawn:
        opacity, ink = alpha[at] / white, colours[at][:, alpha[at] == alpha[at].max()].mean()
        shown = colours[at] * opacity + (white if ink < white / 2 else 0) * (1 - opacity)
        colours[at] = shown if values.dtype.kind == "f" else shown.round()
    return colours


def _lies_in_alpha(colours: Array, alpha: Array) -> bool:
    """As black ink does on a transparent black page. Light ink is shown on black, not white."""
    opaque = alpha > alpha.min() / 2 + alpha.max() / 2
    page = colours.reshape(len(colours), -1)[:, alpha.argmin(), None, None]
    like_page = (colours == page).all(0)
    if not like_page.all() and 1 - opaque.mean() < LEAST_PAGE:
        return False
    return bool(min(like_page[opaque].mean(), like_page[~opaque].mean()) > HIDDEN_SHARE)
