"""Bernoulli pixels, a prior fitted to the means, and the preset that chooses them."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone

from avoid_ext import Detector
from avoid_ext.cli.presets import PAPER
from avoid_ext.models import REFERENCE
from avoid_ext.runtime.options import METHODS, PAPER_METHODS

OPTIONS = {"likelihood": "bernoulli", "prior_target": "means"}
TESTS = ["--id", "id.npy", "--ood", "ood.npy", "--json", "out.json"]


@pytest.fixture(autouse=True)
def data(clothes, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sets = {"grey": clothes[0][:130], "id": clothes[1][:30], "ood": digits[:30]}
    sets["colour"] = clothes[0][:390].reshape(130, 3, 28, 28)
    for name, images in sets.items():
        np.save(name, images[..., 2:26:3, 2:26:3])


@pytest.mark.parametrize("kind", ["grey", "colour"])
def test_the_options_work_through_every_call(command, kind):
    flags = ["--likelihood", "bernoulli", "--prior-target", "means", "--device", "cpu"]
    assert command("train", f"{kind}.npy", "-o", "model", "--epochs", "1", *flags)[0] == 0
    loaded, images = Detector.load("model", device="cpu"), np.load("id.npy")
    assert OPTIONS.items() <= loaded.get_params().items()
    assert "bernoulli pixels" in (out := command("info", "model")[1])
    assert "fitted to means" in out
    again = clone(loaded).fit(f"{kind}.npy", epochs=1)
    for method in METHODS:
        scores = loaded.score_samples(images, method)
        for other in (loaded, again, pickle.loads(pickle.dumps(loaded))):
            assert (other.score_samples(images, method) == scores).all()
        apart = [loaded.score_samples(part, method) for part in (images[:1], images[:0:-1])]
        assert [*apart[0], *apart[1][::-1]] == pytest.approx(scores, abs=1e-3 * float(scores.std()))
    pixels = torch.from_numpy(np.load(f"{kind}.npy")[:2])
    assert loaded.scorer("php")(pixels).tolist() == loaded.score_samples(pixels, "php").tolist()
    assert np.isfinite(loaded.explain(images).maps).all()
    assert 0 < loaded.drift(images).p_value <= 1
    np.save("noise", np.random.default_rng(0).integers(256, size=(9, 8, 8), dtype=np.uint8))
    status, _, err = command("calibrate", "model", "id.npy", "--defects", "noise.npy")
    assert status == 0, err
    assert command("calibrate", "model", "--add", "ood.npy")[0] == 0
    assert command("score", "model", "id.npy", "--explain", "--method", "avoid")[0] == 0
    assert OPTIONS.items() <= Detector.load("model").get_params().items()


@pytest.mark.parametrize("kind", ["grey", "colour"])
def test_the_preset_trains_and_reports_the_papers_model(command, kind):
    fitting = ["--preset", "paper", "--epochs", "1", "--device", "cpu"]
    assert command("train", f"{kind}.npy", "-o", "model", *fitting)[0] == 0
    loaded = Detector.load("model")
    assert PAPER[kind].items() <= loaded.get_params().items()
    assert loaded.scorer("elbo").vae.architecture == replace(
        REFERENCE, likelihood=PAPER[kind]["likelihood"]
    )
    assert command("evaluate", "--model", "model", "--preset", "paper", *TESTS)[0] == 0
    saved = json.loads(Path("out.json").read_text())
    assert [row["method"] for row in saved["results"]] == list(PAPER_METHODS)
    assert PAPER[kind].items() <= saved["settings"].items()
    if kind == "grey":
        assert command("evaluate", "--train", "grey.npy", "--seeds", "2", *fitting, *TESTS)[0] == 0
        rows = json.loads(Path("out.json").read_text())["results"]
        first, second = ([row["by_seed"]["auroc"][at] for row in rows] for at in (0, 1))
        assert first == [row["auroc"] for row in saved["results"]] != second


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train colour.npy --likelihood bernoulli", "uses logistic for colour images"),
        ("--train grey.npy --prior-target samples", "--prior-target samples contradicts"),
        ("--train grey.npy --backbone folder", "--backbone contradicts"),
        ("--train grey.npy --methods joint", "--methods joint contradicts"),
        ("--model {model}", "was not trained with --preset paper"),
        ("--model {model} --likelihood bernoulli", "--likelihood is for fitting"),
    ],
)
def test_the_preset_refuses_what_contradicts_it(command, model_file, flags, message):
    flags = [word.format(model=model_file) for word in flags.split()]
    status, _, err = command("evaluate", "--preset", "paper", *flags, *TESTS)
    assert status == 2
    assert message in err
