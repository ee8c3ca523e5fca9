import re
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parent.parent


def run_examples(page, folder, monkeypatch):
    """Runs a page's Python blocks in order, and returns the names that they leave."""
    monkeypatch.chdir(folder)
    names = {"__name__": "manual"}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(code, names)
    return names


def test_the_detector_page(tmp_path, monkeypatch):
    names = run_examples("docs/detector.md", tmp_path, monkeypatch)
    assert 0.01 < names["flagged"].mean() < 0.12
    assert (names["detector"].p_values(names["new"]) == names["p_values"]).all()


@pytest.fixture(scope="module")
def drop_in(tmp_path_factory):
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as monkeypatch:
        return run_examples("docs/drop-in.md", tmp_path_factory.mktemp("manual"), monkeypatch)


def test_the_drop_in_page(drop_in):
    assert drop_in["roc_auc_score"](drop_in["is_outlier"], drop_in["oddness"]) > 0.95
    assert drop_in["network"].weight.grad.abs().sum() > 0
    assert drop_in["scores"].shape == (8,)


def test_pytorch_ood_agrees_with_scikit_learn(drop_in):
    auroc = drop_in["roc_auc_score"](drop_in["is_outlier"], drop_in["oddness"])
    assert drop_in["metrics"].compute()["AUROC"] == pytest.approx(auroc, abs=1e-4)
