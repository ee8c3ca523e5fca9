"""The fingerprint that ties a binary to its sources. setup.py runs this file on its own."""

import hashlib
from pathlib import Path


def source_hash(csrc: Path) -> str:
    """A short hash of the names and contents of the C++ and CUDA files under `csrc`."""
    digest = hashlib.sha256()
    for path in sorted(csrc.rglob("[!.]*")):
        if path.suffix in {".h", ".cpp", ".cu", ".cuh"}:
            digest.update(path.relative_to(csrc).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]
