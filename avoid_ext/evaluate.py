"""The entry point of `python -m avoid_ext.evaluate`."""

from .cli.command import run
from .cli.evaluate import main

if __name__ == "__main__":
    run(main)
