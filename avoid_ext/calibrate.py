"""The entry point of `python -m avoid_ext.calibrate`."""

from .cli.calibrate import main
from .cli.command import run

if __name__ == "__main__":
    run(main)
