"""The kinds of evidence, one to a file. To add one, write its file and put it in `KINDS`."""

from ..base import Evidence
from .colour import Colour
from .content import Content
from .focus import Focus
from .layout import Layout
from .lighting import Lighting
from .meaning import Meaning
from .outline import Outline
from .patch import Patch
from .shape import Shape
from .spot import Spot
from .texture import Texture
from .tone import Tone

KINDS: list[type[Evidence]] = [
    Texture,
    Tone,
    Outline,
    Content,
    Spot,
    Meaning,
    Patch,
    Layout,
    Lighting,
    Focus,
    Shape,
    Colour,
]
