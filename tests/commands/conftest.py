import os
import signal
import sys

import pytest
from PIL import Image

from avoid_ext.cli.main import run


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs a command in this process, and returns its exit status, stdout and stderr."""

    def call(name, *arguments):
        monkeypatch.setattr(sys, "argv", ["avoid", name, *map(os.fspath, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            run()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def save_images():
    def save(folder, images, names=None):
        folder.mkdir(parents=True, exist_ok=True)
        for index, image in enumerate(images):
            name = names[index] if names else f"{index:04}.png"
            Image.fromarray(image[0].numpy()).save(folder / name, "PNG")
        return folder

    return save
