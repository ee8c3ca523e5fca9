"""DICOM files, through pydicom: in the modality's units, with white for high values."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO

import numpy as np

from ..layout import as_nchw, check_pixel_count
from ..records import Array
from . import optional

DEFLATED = "1.2.840.10008.1.2.1.99"
RUN_LENGTH = "1.2.840.10008.1.2.5"
FOR_PILLOW, JPEG, JPEG_LS, JPEG_2000 = (
    [f"1.2.840.10008.1.2.4.{number}" for number in numbers]
    for numbers in [(50, 90, 91), (51, 57, 70), (80, 81), (90, 91, 201, 202, 203)]
)
DECODER_DEPENDENCIES = dict.fromkeys(JPEG + JPEG_LS + JPEG_2000, ("imagecodecs",))


def count(name: str, stream: BinaryIO) -> int:
    return int(_header(stream).get("NumberOfFrames") or 1)


def frames(stream: BinaryIO, step: int) -> Iterator[tuple[Array, Hashable | None]]:
    """With each frame, what stands for its patient."""
    pixels, header = optional("pydicom.pixels", "dicom", "DICOM"), _header(stream)
    check_pixel_count(header.Rows, header.Columns)
    known = header.get("PatientID") or header.get("StudyInstanceUID")
    indices = range(0, int(header.get("NumberOfFrames") or 1), step)
    stream.seek(0)
    if header.file_meta.get("TransferSyntaxUID") in (None, DEFLATED):  # these cannot be streamed
        stream = _read(stream, stop_before_pixels=False)
    decoded = pixels.iter_pixels(stream, indices=indices, decoding_plugin=_plugin(header))
    for index, frame in zip(indices, decoded, strict=True):
        yield _picture(pixels, header, index, frame), hash(str(known)) if known else None


def _plugin(header: Any) -> str:
    """Left to itself pydicom would try any GDCM first, which aborts the process on a damaged
    stream."""
    syntax = header.file_meta.get("TransferSyntaxUID")
    deep_colour = header.get("SamplesPerPixel") == 3 and header.get("BitsStored", 8) > 8
    if syntax in FOR_PILLOW and not deep_colour:
        return "pillow"
    if syntax in DECODER_DEPENDENCIES:
        return _registered(syntax)
    return "pydicom" if syntax == RUN_LENGTH else ""


@cache
def _registered(syntax: str) -> str:
    """This module is a plug-in for pydicom's decoders, which gives their streams to imagecodecs."""
    decoder = optional("pydicom.pixels", "dicom", "DICOM").get_decoder(syntax)
    with suppress(ValueError):  # another thread was first
        decoder.add_plugin(__name__, (__name__, decode_frame.__name__))
    return __name__


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(stream: bytes, runner: Any) -> bytes:
    import imagecodecs

    if runner.transfer_syntax in JPEG:  # pydicom converts the colours itself
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)
    elif runner.transfer_syntax in JPEG_LS:
        values = imagecodecs.jpegls_decode(stream)
    else:
        values = imagecodecs.jpeg2k_decode(stream)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("planar_configuration", 0)
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()


def _read(stream: BinaryIO, *, stop_before_pixels: bool) -> Any:
    pydicom = optional("pydicom", "dicom", "DICOM")
    dataset = pydicom.dcmread(stream, stop_before_pixels=stop_before_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta and not stop_before_pixels:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return dataset


def _header(stream: BinaryIO) -> Any:
    if "Rows" not in (header := _read(stream, stop_before_pixels=True)):
        raise ValueError("a DICOM file that holds no image, or is damaged")
    return header


def _picture(pixels: Any, header: Any, index: int, frame: Array) -> Array:
    kind, bits = header.get("PhotometricInterpretation"), int(header.get("BitsStored") or 0)
    if kind == "PALETTE COLOR":
        frame = pixels.apply_color_lut(frame, header)
        return as_nchw((frame >> 8 if frame.max() > 255 else frame).astype(np.uint8), "HWC")
    if frame.ndim == 3:
        return as_nchw(frame, "HWC")
    signed = frame.dtype.kind == "i"
    ends = np.array([-(1 << bits - 1), (1 << bits - 1) - 1] if signed else [0, (1 << bits) - 1])
    units = _transform(header, index)
    if "ModalityLUTSequence" in units or (
        units.get("RescaleSlope", 1),
        units.get("RescaleIntercept", 0),
    ) != (1, 0):
        frame, ends = (pixels.apply_modality_lut(x, units) for x in (frame, ends))
        if (frame == frame.round()).all():
            frame = frame.astype(np.int32)
    if kind == "MONOCHROME1":
        frame = (ends.sum() - frame).astype(frame.dtype)
    return frame[None, None]


def _transform(header: Any, index: int) -> Any:
    """Enhanced multi-frame files keep the rescaling with each frame, or with all of them."""
    own = (header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
    for group in [*own, *(header.get("SharedFunctionalGroupsSequence") or [])]:
        if group.get("PixelValueTransformationSequence"):
            return group.PixelValueTransformationSequence[0]
    return header
