"""The entry point of `python -m avoid_ext.info`."""

from .cli.main import run

if __name__ == "__main__":
    run("info")
