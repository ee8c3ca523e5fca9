"""The entry point of `python -m avoid_ext.info`."""

from .cli.command import run
from .cli.info import main

if __name__ == "__main__":
    run(main)
