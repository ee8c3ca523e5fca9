import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from avoid_ext import Detector, Tolerance, example


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    example.write_plates((root := tmp_path_factory.mktemp("plates")) / "plates", 20, 6, 2)
    Detector(backbone=None).fit(root / "plates/train/good").save(root / "model")
    return root


@pytest.fixture(autouse=True)
def inside(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work"))


def test_score_writes_masks_boxes_reasons_and_a_report(command):
    Image.open("plates/test/stain/000.png").save("plates/test/stain/000.bmp")
    flags = ["--masks", "masks", "--json", "out.json", "--explain", "--report", "report.html"]
    status, out, _ = command("score", "model", "plates/test", *flags)
    found, saved = (
        Detector.load("model").detect("plates/test"),
        json.loads(Path("out.json").read_text()),
    )
    assert (status, saved["scored"], saved["flagged"]) == (0, 13, found.is_ood.sum())
    assert len(list(Path("masks").rglob("*.png"))) == 13
    rows = csv.DictReader(out.splitlines())
    for index, (row, record) in enumerate(zip(rows, saved["images"], strict=True)):
        assert row["reason"] == record["reason"] == found.reasons[index]
        boxes = [list(map(int, box.split())) for box in row["boxes"].split(";") if box]
        assert boxes == record["boxes"] == list(map(list, found.boxes[index]))
    scratch = found.names.index("plates/test/scratch/001.png")
    assert (
        np.asarray(Image.open("masks/scratch/001_mask.png")) == 255 * found.masks[scratch]
    ).all()
    page = Path("report.html").read_text()
    assert page.count('alt="A close-up"') >= 6
    assert page.partition("either side of the threshold")[2].count("<b>Passed") == 4


def test_masks_are_not_written_among_the_images(command):
    status, _, err = command("score", "model", "plates/test", "--masks", "plates/test/masks")
    assert (status, Path("plates/test/masks").exists()) == (2, False)
    assert "among the images" in err


def test_masks_replace_only_their_own_kind(command):
    truth = Path("plates/ground_truth/stain/000_mask.png")
    before = truth.read_bytes()
    status, _, err = command("score", "model", "plates/test/stain", "--masks", truth.parent)
    assert (status, truth.read_bytes(), "from elsewhere" in err) == (2, before, True)
    for _ in range(2):
        assert command("score", "model", "plates/test/stain", "--masks", "masks")[0] == 0


def test_evaluate_flags_by_a_tuned_threshold(command):
    detector = Detector.load("model").tune("plates/test/missing_screw")
    detector.save("tuned")
    assert command("evaluate", "--model", "tuned", "--dataset", "plates", "--json", "j")[0] == 0
    record = json.loads(Path("j").read_text())
    flagged = 100 * detector.is_ood("plates/test/scratch").mean()
    assert (record["tuned"], record["flagged"]["joint"]["ood"]["scratch"]) == (True, flagged)


def test_evaluate_takes_the_mvtec_layout(command):
    flags = ["--dataset", "plates", "--json", "out.json", "--report", "report.html"]
    status, out, _ = command("evaluate", "--backbone", "none", *flags)
    results = json.loads(Path("out.json").read_text())["results"]
    assert status == 0
    assert [row["ood"] for row in results] == ["all defects", "missing_screw", "scratch", "stain"]
    assert min(results[0][name] for name in ("auroc", "pixel_auroc", "aupro")) > 90
    assert "AUPRO" in out

    shutil.rmtree("plates/test/good")
    assert command("evaluate", "--model", "model", *flags)[0] == 0
    first = json.loads(Path("out.json").read_text())["results"][0]
    assert (first["auroc"], first["aupro"] > 90) == (None, True)

    Path("plates/ground_truth/stain/001_mask.png").unlink()
    status, _, err = command("evaluate", "--backbone", "none", *flags)
    assert (status, "stain/001.png has no mask" in err) == (2, True)


def test_train_takes_the_camera_options_and_says_when_alpha_is_raised(command):
    Image.new("1", (4, 3), 1).save("region.png")
    flags = ["--backbone", "none", "--resolution", "96", "--region", "region.png"]
    tolerance = ["--tolerance", "light=0.3,flips,jpeg=none"]
    assert command("train", "plates/test/good", "-o", "few", *flags, *tolerance)[0] == 0
    loaded = Detector.load("few")
    assert (loaded.resolution, loaded.tolerance) == (
        96,
        Tolerance(light=0.3, flips=True, jpeg=None),
    )
    with pytest.warns(UserWarning, match="alpha=1/7"):
        assert command("score", "few", "plates/test")[0] == 0
    assert command("score", "few", "plates/test", "--alpha", "0.05")[0] == 2
