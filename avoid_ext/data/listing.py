"""Which files of a folder, an archive, a list or a glob pattern are meant as images."""

import glob
import os
import re
import warnings
from collections.abc import Container, Iterator, Sequence
from pathlib import Path, PurePosixPath

from .parts import Failure

# What commonly lies beside images. Every other file is read, or reported.
OTHER_SUFFIXES = frozenset(
    """.txt .lst .md .rst .csv .tsv .json .jsonl .xml .yaml .yml .toml .ini .cfg .log .html .htm
    .cls .xmp .aae .py .pyc .ipynb .sh .bat .m .r .md5 .sha256 .url .lnk .db .sqlite .cache .swp
    .lock .partial .pdf .doc .docx .xls .xlsx .ods .odt .ppt .pptx .parquet .zip .tar .tgz .7z .rar
    .bz2 .xz .safetensors .checkpoint .ckpt .pt .pth .pkl .onnx .identifier .dvc .bak""".split()  # noqa: SIM905
)
OTHER_NAMES = re.compile(
    r"\._.*|\.[^.]*|(license|licence|readme|notice|copying|authors|changelog|makefile|dicomdir)"
    r"|\w*sums|_success"
)
OTHER_FOLDERS = re.compile(r"\..+|@eadir|__macosx|__pycache__|[$#]recycle(\.bin)?")
MASK_FOLDERS = ("masks", "ground_truth")
MASK_ENDING = re.compile(r"[-_.](mask|gt|seg)$", re.IGNORECASE)
LIST_SUFFIXES = (".txt", ".lst")


def is_pattern(text: str) -> bool:
    return bool(re.search(r"[*?[]", text)) and not os.path.exists(text)


def is_passed_over(name: str) -> bool:
    """For a file's name, or its path within an archive."""
    *folders, file = PurePosixPath(name.lower()).parts
    suffix = os.path.splitext(file.removesuffix(".gz"))[1]
    hidden = any(OTHER_FOLDERS.fullmatch(folder) and folder != ".." for folder in folders)
    return hidden or suffix in OTHER_SUFFIXES or bool(OTHER_NAMES.fullmatch(file))


def matching(pattern: str) -> list[str]:
    """`**` matches folders at any depth, whose files then are among the matches themselves."""
    found = sorted(glob.glob(pattern, recursive=True), key=lambda path: path.split(os.sep))
    found = [
        x
        for x in found
        if not is_passed_over(os.path.basename(x.rstrip(os.sep))) or _is_named(x, pattern)
    ]
    found = [path for path in found if "**" not in pattern or not os.path.isdir(path)]
    if not found:
        raise FileNotFoundError(f"no such file or folder, and no file matches it: {pattern}")
    return found


def _is_named(path: str, pattern: str) -> bool:
    """Whether the pattern spells out the file's suffix, as shards/*.tar does."""
    return pattern.endswith(os.path.splitext(path)[1] or os.sep)


def listed(path: str) -> list[str]:
    """A text file's lines. A relative one starts at the file's folder, or else the working one."""
    try:
        lines = [line.strip().strip('"') for line in Path(path).read_text("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise ValueError("the list is not UTF-8 text; save it as that") from error
    beside = ((os.path.join(os.path.dirname(path), line), line) for line in lines if line)
    return [
        line if not os.path.exists(near) and os.path.exists(line) else near for near, line in beside
    ]


def walk(root: str) -> Iterator[str | Failure]:
    """Depth first and sorted by name, following links, and coming to each file once."""
    real_root, visited, masks = os.path.realpath(root), set[str](), list[str]()

    def is_elsewhere(path: str) -> bool:
        """Whether it is a link to something that the walk comes to by its own name."""
        if not os.path.islink(path) or not os.path.exists(path):
            return False
        inner = os.path.relpath(os.path.realpath(path), real_root)
        file = os.path.join(inner, "image.png") if os.path.isdir(path) else inner
        return not inner.startswith("..") and not is_passed_over(file)

    def inside(folder: str) -> Iterator[str | Failure]:
        visited.add(os.path.realpath(folder))
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            yield Failure(folder, error)
            return
        stems = {os.path.splitext(name)[0] for name in names if not is_passed_over(name)}
        for name in names:
            path = os.path.join(folder, name)
            if is_elsewhere(path):
                continue
            if os.path.isdir(path):
                if name.lower() in MASK_FOLDERS and _has_namesakes(path, folder):
                    masks.append(path)
                elif (
                    not OTHER_FOLDERS.fullmatch(name.lower())
                    and os.path.realpath(path) not in visited
                ):
                    yield from inside(path)
            elif is_passed_over(name):
                continue
            elif is_mask(name, stems):
                masks.append(path)
            elif os.path.isfile(path) or not os.path.exists(path):  # a dead link, but not a pipe
                yield path

    yield from inside(root)
    report_masks(masks)


def is_mask(name: str, stems: Container[str]) -> bool:
    """As a_mask.png is, if "a" is among the images' names without their suffixes."""
    stem, endings = MASK_ENDING.subn("", os.path.splitext(name)[0])
    return bool(endings) and stem in stems


def report_masks(masks: Sequence[str]) -> None:
    if masks:
        more = f" and {len(masks) - 1:,} more" if len(masks) > 1 else ""
        warnings.warn(f"masks of other images were left out: {masks[0]}{more}", stacklevel=1)


def _has_namesakes(masks: str, parent: str) -> bool:
    """Whether its first file is named after one elsewhere, which pictures of face masks are not."""
    first = next((x for x in Path(masks).rglob("*") if x.is_file()), None)
    stem = glob.escape(MASK_ENDING.sub("", first.stem)) if first else ""
    return bool(first) and any(not x.is_relative_to(masks) for x in Path(parent).rglob(f"{stem}.*"))
