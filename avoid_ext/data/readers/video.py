"""Video files, through PyAV."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from ..layout import as_nchw, check_pixel_count
from ..records import Array
from . import optional

# FFmpeg also knows playlists, which would make it open other files and addresses.
FORMATS = "mov,mp4,m4v,avi,matroska,webm,mpeg,mpegts,asf,mpegvideo"
SPARE_SECONDS, SPARE_FRAMES = 0.25, 2  # by which a whole file may fall short of its stated length


def frames(stream: BinaryIO, step: int) -> Iterator[tuple[Array, None]]:
    """Upright, as a player shows them. Grey of more than 8 bits keeps them."""
    av = optional("av", "video", "video")
    with av.open(stream, container_options={"format_whitelist": FORMATS}) as container:
        if not container.streams.video:
            raise ValueError("it holds no video")
        video = container.streams.video[0]
        check_pixel_count(video.codec_context.height or 1, video.codec_context.width or 1)
        for frame in islice(_decoded(container, video), 0, None, step):
            parts = frame.format.components
            deep = len(parts) == 1 and parts[0].bits > 8
            values = np.atleast_3d(frame.to_ndarray(format="gray16le" if deep else "rgb24"))
            yield as_nchw(np.rot90(values, round(frame.rotation / 90)), "HWC"), None


def _decoded(container: Any, video: Any) -> Iterator[Any]:
    """FFmpeg takes a file that was cut short for a shorter one. An MPEG stream states no length."""
    end = 0.0
    for packet in container.demux():  # the sound may last longer than the picture
        if (time := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((time + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == video.index:
            yield from packet.decode()
    stated = (container.duration or 0) / 1e6
    if container.format.name == "avi":  # FFmpeg scales its duration to the bytes that it finds
        stated = float(video.frames * video.time_base) if video.frames < 1 << 30 else 0
    spare = max(SPARE_SECONDS, SPARE_FRAMES / float(video.average_rate or 1))
    if not container.format.name.startswith("mpeg") and end < stated - spare:
        raise ValueError(f"the video is truncated: it ends after {end:.1f} of {stated:.1f} seconds")
