"""The flags of the commands that measure detection."""

import argparse
from collections.abc import Collection
from pathlib import Path


def parser(command: str, description: str, parts: Collection[str]) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(f"python -m benchmarks.{command}", description=description)
    add = flags.add_argument
    add("--data", type=Path, required=True, help="see benchmarks/quality/README.md for its files")
    add("--output", type=_folder, required=True, help="a folder for models and raw scores")
    add("--only", nargs="+", choices=parts, default=list(parts))
    return flags


def _folder(name: str) -> Path:
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name)
