"""The entry point of `python -m avoid_ext.score`."""

from .cli.main import run

if __name__ == "__main__":
    run("score")
