import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from avoid_ext import Detector
from avoid_ext.faults import apply_fault


@pytest.fixture(autouse=True)
def inside(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(model_file, "model")


@pytest.mark.parametrize("rule", [{"fdr": 0.2}, {"threshold": -9.5}])
def test_score_decides_as_detect_does_over_the_whole_stream(
    command, detector, clothes, digits, rule
):
    np.save("new.npy", images := torch.cat([clothes[1][:500], digits[:60]]))
    ((name, value),) = rule.items()
    status, out, _ = command("score", "model", "new.npy", f"--{name}={value}", "--json", "out.json")
    flags, saved = (
        [x["is_ood"] == "True" for x in csv.DictReader(out.splitlines())],
        Path("out.json"),
    )
    assert (status, flags) == (0, detector.is_ood(images, **rule).tolist())
    drift = json.loads(saved.read_text())["drift"]
    assert (drift["drifted"], drift["cause"]) == (True, detector.drift(images).cause)


def test_calibrate_adds_calibrates_and_tunes(command, detector, clothes, digits, save_images):
    np.save("more.npy", clothes[0][2000:2100])
    save_images(Path("alarms"), digits[:2])
    np.save("defects.npy", apply_fault("blurred", clothes[1][:4]))
    status, _, err = command("calibrate", "model", "alarms")
    assert (status, "calibrate --add" in err) == (2, True)
    assert command("calibrate", "model", "alarms", "--add")[0] == 0
    status, out, _ = command(
        "calibrate", "model", "more.npy", "--defects", "defects.npy", "-o", "tuned"
    )
    assert (status, "The saved threshold is" in out) == (0, True)
    added, tuned = Detector.load("model"), Detector.load("tuned")
    assert not added.is_ood("alarms").any()
    assert (added.summary.tuning, tuned.summary.tuning.defects) == (None, 4)
    assert tuned.summary.calibration == detector.summary.calibration + 100
    assert "Flagged 0 of 2" in command("score", "tuned", "alarms")[2]


def test_audit_lists_everything_and_changes_nothing(command, clothes, digits, save_images):
    folder = save_images(
        Path("scraped"), torch.cat([clothes[0][:200], digits[:1].repeat(5, 1, 1, 1)])
    )
    (folder / "torn.png").write_bytes(b"\x89PNG torn")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, out, _ = command("audit", folder, "-o", "audit.csv", "--report", "audit.html")
    rows = list(csv.DictReader(Path("audit.csv").read_text().splitlines()))
    assert (status, len(rows), bool(rows[-1]["error"])) == (1, 206, True)
    assert {(row["is_outlier"], row["duplicate_group"]) for row in rows[200:205]} == {("True", "1")}
    assert "1 more files could not be read" in out
    assert "scraped/0200.png" in Path("audit.html").read_text()
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_train_matches_a_table_of_groups_by_name(command, clothes, save_images):
    save_images(Path("scans"), clothes[0][:150])
    rows = [
        f"{index:04}.png;patient {index % 15}"
        for index in np.random.default_rng(0).permutation(150)
    ]
    Path("groups.csv").write_text("\n".join(["name;patient", *rows]))
    flags = ["--groups", "groups.csv", "--evidence", "texture", "--methods", "joint"]
    assert command("train", "scans", "-o", "grouped", *flags)[0] == 0
    assert Detector.load("grouped").calibration.groups == 3


def test_evaluate_leaves_out_images_that_were_trained_on(command, clothes, digits):
    np.save("odd.npy", digits[:40])
    np.save("clean.npy", clothes[1][:60])
    np.save("leaky.npy", torch.cat([clothes[0][:90], clothes[1][:60]]))
    flags = ["--model", "model", "--ood", "odd.npy", "--method", "elbo"]
    clean, leaky = (
        command("evaluate", *flags, "--id", name) for name in ("clean.npy", "leaky.npy")
    )
    assert leaky[1] == clean[1]
    assert "Left out 90 of the 150 images of leaky.npy" in leaky[2]
