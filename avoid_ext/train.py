"""The entry point of `python -m avoid_ext.train`."""

from .cli.main import run

if __name__ == "__main__":
    run("train")
