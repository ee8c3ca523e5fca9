"""The entry point of `python -m avoid_ext.train`."""

from .cli.command import run
from .cli.train import main

if __name__ == "__main__":
    run(main)
