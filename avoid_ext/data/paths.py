"""Files, folders, archives and lists as parts."""

import os
from collections.abc import Iterable, Iterator

from .listing import LIST_SUFFIXES, is_pattern, listed, matching, walk
from .parts import Encoded, Failure, Part
from .readers import stacks
from .readers.array_files import array_file_blocks, is_table
from .readers.signatures import family_of


def path_parts(path: str, frame_step: int = 1) -> Iterator[Part]:
    """The parts of a path that the caller named: nothing about it is passed over."""
    empty = True
    for file in files_of(path):
        if isinstance(file, Failure):
            parts: Iterable[Part] = [file]
        else:
            parts = file_parts(Encoded(file[0]), frame_step, named=file[1])
        for part in parts:
            empty = False
            yield part
    if empty and (os.path.isdir(path) or not path.lower().endswith((".npy", ".npz"))):
        raise ValueError(f"no images in {'the folder ' * os.path.isdir(path)}{path}")


def files_of(path: str, *, in_list: bool = False) -> Iterator[tuple[str, bool] | Failure]:
    """Each file's path, and whether it was named, as opposed to found in a folder."""
    if os.path.isdir(path):
        yield from (x if isinstance(x, Failure) else (x, False) for x in walk(path))
    elif is_pattern(path) and not in_list:
        for match in matching(path):
            yield from files_of(match, in_list=True)
    elif path.lower().endswith(LIST_SUFFIXES) and not in_list:
        try:
            lines = listed(path)
        except (OSError, ValueError) as error:
            yield Failure(path, error)
            return
        for line in lines:
            yield from files_of(line, in_list=True)
    else:
        yield path, True


def file_parts(file: Encoded, frame_step: int, *, named: bool = True) -> Iterator[Part]:
    """A file of one image is left for a thread to decode."""
    try:
        with file.open() as stream:
            family = family_of(file.name, stream)
        if family in ("array", "archive") and file.content is not None:
            raise ValueError(f"an {family} is read only as a file of its own, by its path")
        if family == "array":
            if named or not is_table(file.name):
                yield from array_file_blocks(file.name, is_item=True)
        elif family == "archive":
            from .readers.archives import members

            for member in members(file.name) if named else ():
                yield from (
                    [member] if isinstance(member, Failure) else file_parts(member, frame_step)
                )
        elif family in stacks.FAMILIES and stacks.is_stack(file, family):
            yield from stacks.frames_of(file, family, frame_step, stack=True)
        else:
            yield file
    except Exception as error:  # damaged files make decoders raise almost anything
        repeats = file.name in str(error) and isinstance(error.__cause__, Exception)
        yield Failure(file.name, error.__cause__ if repeats else error)  # type: ignore[arg-type]
