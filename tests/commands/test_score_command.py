import csv
import io
import os
import re
import subprocess
import sys
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pytest

from avoid_ext.faults import apply_fault


def read_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_rows_are_the_detectors_answers(
    command, detector, model_file, clothes, save_images, tmp_path
):
    images = clothes[1][:40].clone()
    images[7] = 200
    folder = save_images(tmp_path / "new", images)
    status, out, err = command("score", model_file, folder, "--alpha", "0.1", "--device", "cpu")
    rows = read_rows(out)
    assert status == 0
    assert out.startswith("path,score,p_value,is_ood,error\n")
    assert [row["path"] for row in rows] == sorted(map(str, folder.iterdir()))
    assert (np.float32([row["score"] for row in rows]) == detector.score_samples(images)).all()
    assert [float(row["p_value"]) for row in rows] == detector.p_values(images).tolist()
    flags = [row["is_ood"] == "True" for row in rows]
    assert flags == detector.is_ood(images, 0.1).tolist()
    assert flags[7]
    assert f"Flagged {sum(flags)} of 40" in err
    assert "no clear drift" in err


def test_an_unreadable_file_gets_a_row(command, model_file, clothes, save_images, tmp_path):
    folder = save_images(tmp_path / "new", clothes[1][:3])
    (folder / "0001.png").write_bytes((folder / "0001.png").read_bytes()[:100])
    output, report = tmp_path / "scores.csv", tmp_path / "report.html"
    status, out, _ = command("score", model_file, folder, "-o", output, "--report", report)
    rows = read_rows(output.read_text())
    assert status == 1
    assert [(bool(row["score"]), bool(row["error"])) for row in rows] == [
        (True, False),
        (False, True),
        (True, False),
    ]
    assert "Could not read 1" in out
    assert "Unreadable files (1 of 1)" in report.read_text()

    status, out, _ = command("score", model_file, folder / "0001.png", "--report", report)
    assert (status, len(read_rows(out))) == (1, 1)
    assert "No image was scored" in report.read_text()


def test_names_stay_text(command, model_file, clothes, save_images, tmp_path, monkeypatch):
    names = [
        '<img src=x onerror="go()">.png',
        "a,b\n\x1b[2J.png",
        "é ü.png",
        os.fsdecode(b"\xff.png"),
    ]
    save_images(tmp_path / "=1+1", clothes[1][:4], names)
    monkeypatch.chdir(tmp_path)
    status, _, _ = command("score", model_file, "=1+1", "-o", "out.csv", "--report", "out.html")
    paths = [row["path"] for row in read_rows((tmp_path / "out.csv").read_text("utf-8"))]
    assert status == 0
    assert paths[:3] == [f"./=1+1/{name}" for name in names[:3]]

    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(dict(attributes))
    parser.handle_data = text.append
    parser.feed((tmp_path / "out.html").read_text("utf-8"))
    assert f"=1+1/{names[0]}" in text
    assert r"=1+1/a,b\n\x1b[2J.png" in text
    sources = [tag["src"] for tag in tags if "src" in tag]
    assert len(sources) >= 1 + 2 * 4
    assert all(source.startswith("data:image/") for source in sources)


def test_a_drifted_set_is_explained(command, model_file, clothes, tmp_path):
    np.save(tmp_path / "blurred.npy", apply_fault("blurred", clothes[1][:100]))
    _, _, err = command(
        "score", model_file, tmp_path / "blurred.npy", "--report", tmp_path / "r.html"
    )
    assert "has drifted" in err
    assert "smoother than normal" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{model}", "required: DATA"),
        ("missing.safetensors images", "No such file.*missing.safetensors"),
        ("images/0000.png images", "not an avoid_ext model"),
        ("{model} nowhere", "nowhere"),
        ("{model} empty -o old.csv", "no images"),
        ("{model} images -o old.csv --alpha 0.0001", "at least 9999 calibration images"),
        ("{model} images -o {model}", "uses that file already"),
        ("{model} images -o old.csv --report no/report.html", "cannot write no/report.html"),
        ("{model} images -o empty", "it is a folder"),
        ("{model} images -o /dev/full", "No space left"),
        ("{model} images --device gpu", "cpu, cuda or cuda:N"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(
    command, model_file, clothes, save_images, tmp_path, monkeypatch, arguments, message
):
    save_images(tmp_path / "images", clothes[1][:2])
    (tmp_path / "empty").mkdir()
    (tmp_path / "old.csv").write_text("yesterday")
    monkeypatch.chdir(tmp_path)
    status, _, err = command(
        "score", *(word.format(model=model_file) for word in arguments.split())
    )
    assert status == 2
    assert re.fullmatch(f"error: .*{message}.*\n", err)
    assert (tmp_path / "old.csv").read_text() == "yesterday"


def test_memory_does_not_grow_with_the_stream(command, quick, clothes, tmp_path):
    tiny = clothes[0][..., 10:18, 10:18]
    quick(tiny[:200]).save(tmp_path / "model")
    peaks = []
    for repeats in (1, 1, 8):  # the first run also imports
        np.save(tmp_path / "stream.npy", tiny.repeat(repeats, 1, 1, 1))
        tracemalloc.start()
        command("score", tmp_path / "model", tmp_path / "stream.npy", "-o", tmp_path / "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + 40_000
    assert peaks[2] - peaks[1] < 35_000 * (64 + 8)  # the mapped file's pixels, and no row


def test_rows_arrive_while_it_runs_and_survive_a_kill(model_file, clothes, tmp_path):
    np.save(tmp_path / "many.npy", clothes[0].repeat(4, 1, 1, 1))
    arguments = [sys.executable, "-m", "avoid_ext.score", model_file, tmp_path / "many.npy"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(10)]
        assert process.poll() is None
        process.kill()
    assert read_rows("".join(lines))[8]["path"].endswith("many.npy[8]")
