"""Which reader a file is for, by its first bytes."""

from typing import BinaryIO, Literal

Family = Literal["png", "jpeg", "tiff", "heif", "dicom", "video", "array", "archive", "other"]
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
_ARRAYS = (b"\x93NUMPY", *(b"\0\0" + bytes([code]) for code in (8, 9, 11, 12, 13, 14)))
_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def family_of(name: str, file: BinaryIO) -> Family:
    head, name = file.read(264), name.lower()
    file.seek(0)
    if head[128:132] == b"DICM":  # its preamble may look like anything, a TIFF most of all
        return "dicom"
    if head.startswith(b"\x89PNG"):
        return "png"
    if head.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "tiff"
    if head[4:8] == b"ftyp":
        if b"avif" in head[8:40] or head[8:12] == b"crx ":  # the second is Canon's raw format
            return "other"
        return "heif" if head[8:12] in _HEIF_BRANDS else "video"
    if name.endswith(_VIDEO_SUFFIXES) or head[8:12] == b"AVI " or head.startswith(_MATROSKA):
        return "video"
    if name.endswith((".dcm", ".dicom")):
        return "dicom"
    if name.endswith(_ARCHIVE_SUFFIXES) or head[257:262] == b"ustar":
        return "archive"
    if name.endswith((".npy", ".npz")) or head.startswith((b"\x1f\x8b", *_ARRAYS)):
        return "array"
    return "archive" if head.startswith(b"PK") else "other"
