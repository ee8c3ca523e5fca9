"""The entry point of `python -m avoid_ext.score`."""

from .cli.command import run
from .cli.score import main

if __name__ == "__main__":
    run(main)
