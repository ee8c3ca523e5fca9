"""Video files, through PyAV."""

from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np

from ..layout import as_nchw, check_pixel_count
from ..records import Array
from . import optional

# FFmpeg also knows playlists, which would make it open other files and addresses.
FORMATS = "mov,mp4,m4v,avi,matroska,webm,mpeg,mpegts,asf,mpegvideo"


def frames(stream: BinaryIO, step: int) -> Iterator[tuple[Array, None]]:
    """Upright, as a player shows them. Grey of more than 8 bits keeps them."""
    av = optional("av", "video", "video")
    with av.open(stream, container_options={"format_whitelist": FORMATS}) as container:
        if not container.streams.video:
            raise ValueError("it holds no video")
        video = container.streams.video[0]
        check_pixel_count(video.height or 1, video.width or 1)
        for frame in islice(container.decode(video), 0, None, step):
            parts = frame.format.components
            deep = len(parts) == 1 and parts[0].bits > 8
            values = np.atleast_3d(frame.to_ndarray(format="gray16le" if deep else "rgb24"))
            yield as_nchw(np.rot90(values, round(frame.rotation / 90)), "HWC"), None
