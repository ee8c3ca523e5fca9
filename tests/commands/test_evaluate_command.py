import json
import os
from copy import deepcopy
from dataclasses import asdict
from unittest.mock import Mock

import numpy as np
import pytest

from avoid_ext.cli import evaluate
from avoid_ext.report.metrics import measure
from avoid_ext.runtime.options import METHODS
from avoid_kernels import library, self_check


@pytest.fixture
def normal(clothes, tmp_path):
    np.savez(tmp_path / "normal.npz", images=clothes[1][:60, 0])
    return tmp_path / "normal.npz"


def test_the_embedded_example(command, tmp_path):
    flags = ["--epochs", "1", "--size", "14", "--method", "joint", "elbo"]
    status, out, _ = command("evaluate", *flags, "--json", tmp_path / "out.json")
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    auroc = {(row["ood"], row["method"]): row["auroc"] for row in results}
    assert status == 0
    assert "The positive class is out-of-distribution" in out
    assert {name for name, _ in auroc} == {"digits", "upside down", "noise", "constant"}
    assert auroc["digits", "elbo"] < 50
    assert auroc["digits", "joint"] > 95


def test_a_saved_model_on_given_outliers(command, detector, model_file, normal, digits, tmp_path):
    odd, record = tmp_path / "[bold]$x^$.npy", tmp_path / "out.json"
    np.save(odd, digits[:30])
    flags = ["--id", normal, "--ood", odd, "--json", record, "--report", tmp_path / "out.html"]
    status, out, _ = command("evaluate", "--model", model_file, "--device", "cpu", *flags)
    saved = json.loads(record.read_text())
    assert status == 0
    assert saved["settings"]["alpha"] == 0.05
    for method, row in zip(METHODS, saved["results"], strict=True):
        metrics = measure(*(detector.score_samples(images, method) for images in (normal, odd)))
        caught = 100 * detector.is_ood(odd, 0.01, method).mean()
        figures = {**asdict(metrics), "caught_at_0.01": caught}
        assert row == {"ood": str(odd), "method": method, **figures}
        flagged = [100 * detector.is_ood(images, method=method).mean() for images in (odd, normal)]
        cells = [str(odd), method, *(f"{x:.1f}" for x in (*figures.values(), *flagged))]
        assert cells in [line.split() for line in out.splitlines()]
    assert (tmp_path / "out.html").read_text().count('class="chart"') == 3 + 2


def test_seeds_give_the_mean_and_deviation_of_single_runs(
    command, clothes, normal, tmp_path, monkeypatch
):
    np.save(tmp_path / "train.npy", clothes[0][:120])
    flags = ["--train", tmp_path / "train.npy", "--id", normal, "--epochs", "1", "--size", "8"]

    def first_row(*more):
        _, out, _ = command("evaluate", *flags, "--json", tmp_path / "out.json", *more)
        results = json.loads((tmp_path / "out.json").read_text())["results"]
        return next(row for row in results if row["ood"] == "darkened"), out

    singles = [first_row("--seed", seed)[0]["auroc"] for seed in "45"]
    monkeypatch.setattr(evaluate, "read", read := Mock(wraps=evaluate.read))
    both, out = first_row("--seed", "4", "--seeds", "2")
    assert read.call_count == 2  # a trial before the first fit, and then once for all seeds
    assert both["by_seed"]["auroc"] == singles != singles[::-1]
    mean, spread = np.mean(singles), np.std(singles, ddof=1)
    assert (both["auroc"], both["std"]["auroc"]) == pytest.approx((mean, spread))
    assert f"{mean:.1f} ±{spread:.1f}" in out


def test_seeds_that_finished_are_kept_with_their_own_alphas(
    command, detector, clothes, normal, tmp_path, monkeypatch
):
    fewer = deepcopy(detector).calibrate(clothes[1][100:124], refit=False)
    monkeypatch.setattr(evaluate, "fit", Mock(side_effect=[detector, fewer, KeyboardInterrupt()]))
    flags = ["--seeds", "4", "--alpha", "1e-9", "--method", "elbo", "--json", tmp_path / "out.json"]
    status, out, err = command("evaluate", "--train", normal, "--id", normal, *flags)
    saved = json.loads((tmp_path / "out.json").read_text())
    low, high = detector.summary.smallest_alpha, fewer.summary.smallest_alpha
    assert status == 130
    assert "the first 2 of 4 seeds" in err
    assert f"alpha={low:g} to {high:g}" in out
    assert saved["alpha"] == pytest.approx((low + high) / 2)
    assert len(saved["results"][0]["by_seed"]["auroc"]) == saved["seeds"] == 2


def test_outliers_are_made_when_none_are_given(command, model_file, normal):
    status, out, _ = command("evaluate", "--model", model_file, "--id", normal, "--method", "joint")
    assert status == 0
    for fault in ("blurred", "noisy", "JPEG 50", "upside down", "constant", "pasted patch"):
        assert fault in out
    assert "swapped channels" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--train {normal}", "--id is needed"),
        ("--id {normal}", "--train or --model is needed"),
        ("--model m --id {normal} --epochs 3", "--epochs is for fitting"),
        ("--model m --id {normal} --seed 3", "--seed is for fitting"),
        ("--train {normal} --id {normal} --ood missing.npz", "missing.npz"),
        ("--alpha 5", "between 0 and 1"),
    ],
)
def test_a_mistake_gets_one_line(command, normal, arguments, message):
    status, _, err = command(
        "evaluate", *(word.format(normal=normal) for word in arguments.split())
    )
    assert (status, err.count("\n")) == (2, 1)
    assert message in err


def test_json_into_a_pipe_at_an_alpha_out_of_reach(command, detector, model_file, normal):
    reader, writer = os.pipe()
    flags = ["--ood", normal, "--method", "elbo", "--alpha", "1e-9", "--json", f"/dev/fd/{writer}"]
    status, _, err = command("evaluate", "--model", model_file, "--id", normal, *flags)
    os.close(writer)
    with open(reader) as pipe:
        assert json.load(pipe)["alpha"] == detector.summary.smallest_alpha
    assert status == 0
    assert "Too few calibration images" in err


def test_info_checks_every_kernel_and_can_fail(command, monkeypatch):
    status, out, _ = command("info")
    assert status == 0
    assert out.count(" ok\n") >= 5 * len(library.instruction_sets())

    right = self_check.singular_values
    monkeypatch.setattr(self_check, "singular_values", lambda images: 1.001 * right(images))
    status, out, _ = command("info")
    assert status == 1
    assert ["singular_values", "WRONG"] in [line.split() for line in out.splitlines()]
