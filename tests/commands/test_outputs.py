"""No command destroys a file, loses a result in silence, or ends in a traceback."""

import os
import shutil
import subprocess
import sys

import pytest

from avoid_ext.cli import outputs
from avoid_ext.report.rows import RowWriter


@pytest.fixture(autouse=True)
def folder(model_file, clothes, save_images, tmp_path, monkeypatch):
    save_images(tmp_path / "images", clothes[1][:3], ["0.png", "1.png", "é.png"])
    shutil.copy(model_file, tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "score model images -o images/1.png",
        "score model images --report images/1.png",
        "score model images --json link",
        "score model images -o hard",
        "score model images/*.png -o images/1.png",
        "score model list.txt -o images/1.png",
        "score model list.txt -o list.txt",
        "score model images -o same --report same",
        "train images -o images/1.png",
        "train images --backbone net -o net/model.safetensors",
        "audit images -o images/1.png",
        "calibrate model images -o images/1.png",
    ],
)
def test_an_output_that_is_an_input_is_refused(command, folder, line):
    os.link("model", "hard")
    os.symlink("images/1.png", "link")
    (folder / "list.txt").write_text("images/1.png\n")
    (folder / "net").mkdir()
    (folder / "net/model.safetensors").write_text("weights")
    before = contents(folder)
    status, _, err = command(*line.split())
    assert status == 2
    assert err.endswith("this command uses that file already\n")
    assert contents(folder) == before


def test_an_earlier_csv_among_the_images_may_be_replaced(command):
    for _ in range(2):
        assert command("score", "model", "images", "-o", "images/scores.csv")[0] == 0
    assert sorted(os.listdir("images")) == ["0.png", "1.png", "scores.csv", "é.png"]


def test_a_second_run_on_one_output_is_refused(command, folder):
    with outputs._locked(folder / "scores.csv"):
        status, _, err = command("score", "model", "images", "-o", "scores.csv")
    assert (status, err) == (2, "error: cannot write scores.csv: another run is writing it\n")
    assert command("score", "model", "images", "-o", "scores.csv")[0] == 0


@pytest.mark.parametrize(("error", "expected"), [(MemoryError, 2), (KeyboardInterrupt, 130)])
def test_a_failed_run_leaves_the_earlier_csv(command, folder, monkeypatch, error, expected):
    def fail(*_):
        raise error

    (folder / "scores.csv").write_text("yesterday")
    before = contents(folder)
    monkeypatch.setattr(RowWriter, "add", fail)
    status, _, err = command("score", "model", "images", "-o", "scores.csv")
    assert (status, contents(folder)) == (expected, before)
    assert err in ("error: MemoryError()\n", "interrupted\n")


@pytest.mark.parametrize(("flags", "start"), [([], "path,"), (["--excel"], "\ufeffpath,")])
def test_the_csv_is_utf_8_with_a_mark_only_for_excel(command, folder, flags, start):
    _, out, _ = command("score", "model", "images", *flags)
    command("score", "model", "images", "-o", "scores.csv", *flags)
    assert (folder / "scores.csv").read_bytes() == out.encode()
    assert out.startswith(start)
    assert "é.png" in out


def test_a_models_name_need_not_be_utf_8(command):
    os.rename("model", name := os.fsdecode(b"mod\xe8le"))
    assert command("score", name, "images")[0] == 0


@pytest.mark.parametrize(
    ("sink", "status", "message"),
    [("closed pipe", 141, ""), ("/dev/full", 2, "error: [Errno 28] No space left on device\n")],
)
def test_stdout_that_takes_nothing(pytestconfig, sink, status, message):
    if sink == "closed pipe":
        reader, sink = os.pipe()
        os.close(reader)
    with open(sink, "wb") as stdout:
        result = subprocess.run(
            [sys.executable, "-m", "avoid_ext.score", "model", "images"],
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath), "PYTHONUNBUFFERED": ""},
        )
    assert (result.returncode, result.stderr) == (status, message)
