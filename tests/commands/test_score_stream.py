import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from avoid_ext.cli.stream import PathStream


@pytest.fixture
def stream(command, model_file, clothes, save_images, tmp_path, monkeypatch):
    """Scores these bytes of standard input, beside the folder `new` of three images."""
    monkeypatch.chdir(tmp_path)
    save_images(Path("new"), clothes[1][:3], ["a.png", " b [1].png", os.fsdecode(b"\xff.png")])

    def call(lines, *flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
        status, out, err = command("score", model_file, "-", *flags)
        return status, list(csv.DictReader(io.StringIO(out))), err

    return call


def test_lines_of_any_system(stream, detector, clothes):
    status, rows, _ = stream(b"\xef\xbb\xbfnew/a.png\r\n\r\nnew/ b [1].png\nnew/\xff.png")
    assert status == 0
    assert [row["path"] for row in rows] == ["new/a.png", "new/ b [1].png", r"new/\udcff.png"]
    scores = np.float32([row["score"] for row in rows])
    assert scores == pytest.approx(detector.score_samples(clothes[1][:3]), abs=1e-3)
    assert stream(b"") == (0, [], "No image was scored.\n")


def test_every_unreadable_path_is_one_row(stream):
    os.mkfifo("pipe.png")
    tarfile.open("empty.tar", "w").close()
    Path("empty.png").touch()
    Path("list.txt").write_text("new/a.png\nnew/a.png")
    paths = [
        "gone",
        "new",
        "new/*",
        "pipe.png",
        "empty.tar",
        "empty.png",
        "list.txt",
        "a\0",
        "MNIST",
    ]
    status, rows, _ = stream("\n".join([*paths, "new/a.png"]).encode())
    assert status == 1
    assert [row["path"] for row in rows if row["error"]] == paths
    assert rows[len(paths)]["score"]


def test_masks_of_paths_that_recur_and_of_masks(stream):
    lines = b"new/a.png\nnew/a.png\nout/new/a.png_mask.png\n"
    status, rows, err = stream(lines, "--masks", "out", "--report", "report.html")
    assert status == 1, err
    assert [row["error"] for row in rows] == ["", "", "in the folder of masks"]
    assert list(Path("out").rglob("*.png")) == [Path("out/new/a.png_mask.png")]
    assert "standard input" in Path("report.html").read_text()


def test_fdr_decides_at_the_end(stream, detector, digits):
    np.save("digits.npy", digits[:20])
    _, rows, _ = stream(b"digits.npy\nnew/a.png", "--fdr", "0.2")
    flagged = detector.is_ood(["digits.npy", "new/a.png"], fdr=0.2)
    assert [row["is_ood"] == "True" for row in rows] == flagged.tolist()


def test_a_file_can_be_followed(stream, monkeypatch):
    Path("out.csv").write_text("yesterday\n" * 9)
    lines, counts = [b"", b"new/a.png", b"new/a.png"], []

    def line(_):
        counts.append(len(Path("out.csv").read_text().splitlines()))
        return lines.pop()

    monkeypatch.setattr(PathStream, "_line", line)
    stream(b"", "-o", "out.csv")
    assert counts == [1, 2, 3]


def test_a_signal_waits_for_the_present_answer(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\nb\n")))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with PathStream() as paths:
        assert paths._line() == b"a\n"
        signal.raise_signal(signal.SIGINT)
        assert paths._line() == b""
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_a_warm_process_outlives_its_file_and_finishes_when_stopped(
    model_file, clothes, save_images, tmp_path
):
    image = save_images(tmp_path, clothes[1][:1]) / "0000.png"
    model, record = shutil.copy(model_file, tmp_path), tmp_path / "all.json"
    arguments = [sys.executable, "-m", "avoid_ext", "score", model, "-", "--json", record]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, text=True, **pipes) as process:
        assert process.stdout.readline().startswith("path,score")
        rows = []
        for _ in range(2):
            print(image, file=process.stdin, flush=True)
            rows.append(process.stdout.readline())
            Path(model).write_bytes(b"")
        process.terminate()
        assert process.wait(60) == 130
        assert " of 2 images" in process.stderr.read()
    assert rows[0] == rows[1]
    assert json.loads(record.read_text())["scored"] == 2
