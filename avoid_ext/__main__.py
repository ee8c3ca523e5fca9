"""The entry point of `python -m avoid_ext`, which is the `avoid` command."""

from .cli.main import run

if __name__ == "__main__":
    run()
