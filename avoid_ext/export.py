"""The entry point of `python -m avoid_ext.export`."""

from .cli.main import run

if __name__ == "__main__":
    run("export")
