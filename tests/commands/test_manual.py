import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from avoid_ext.training import extractors, plan

ROOT = Path(__file__).parents[2]
PAGES = [path for name in ("*", "docs/*", "benchmarks/*/*") for path in ROOT.glob(f"{name}.md")]


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    def refuse(source):
        pytest.fail(f"an example in the manual needs the backbone {source}")

    monkeypatch.setattr(extractors, "load_pretrained", refuse)


def examples(page):
    return re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run_examples(page, command=None):
    """Runs a page's blocks in order, and returns the names that they leave."""
    names = {"__name__": "manual"}
    for language, code in examples(ROOT / page):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            status, _, err = command(
                *shlex.split(re.sub(r"^(avoid |python -m avoid_ext.)", "", line))
            )
            assert status == 0, err
    return names


def test_getting_started_and_then_the_readme(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("docs/getting-started.md", command)
    rows = list(csv.DictReader(Path("scores.csv").read_text("utf-8").splitlines()))
    flagged = [Path(row["path"]).name for row in rows if row["is_ood"] == "True"]
    assert (len(rows), flagged[:3]) == (100, ["digit0.png", "digit1.png", "digit2.png"])
    assert len(flagged) < 20

    monkeypatch.setattr(plan, "DEFAULT_MINUTES", 0.05)
    assert run_examples("README.md", command)["detector"].is_ood("photos/new")[:3].all()


def test_the_detector_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/detector.md")
    assert 0.01 < names["flagged"].mean() < 0.12
    assert (names["detector"].p_values(names["new"]) == names["p_values"]).all()


def test_the_monitoring_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/monitoring.md")
    for flagged in (names["rejected"], names["for_review"]):
        assert flagged[:80].sum() <= 5
        assert flagged[80:].sum() >= 18
    assert names["drift"].drifted


def test_the_decisions_page():
    names = run_examples("docs/decisions.md")
    assert not names["detector"].is_ood(names["false_alarms"], alpha=0.05).any()
    assert names["detector"].summary.tuning.defects_flagged == 20


def test_the_audit_page(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_examples("docs/audit.md", command)["result"]
    assert result.is_outlier[300:315].all()
    assert result.duplicates == [["scraped/000.png", "scraped/315.png"]]


def test_the_deploy_page(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/deploy.md", command)
    assert 0 < names["p_value"][0] <= 1
    assert names["mask"].shape == names["images"].shape[:3]


def test_the_kernels_page():
    assert run_examples("docs/kernels.md")["network"].weight.grad.abs().sum() > 0


def test_the_inspection_page(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = run_examples("docs/inspection.md", command)["found"]
    defective = np.array(["/good/" not in name for name in found.names])
    assert found.is_ood[defective].all()
    assert found.is_ood[~defective].sum() <= 2


@pytest.fixture(scope="module")
def drop_in(tmp_path_factory):
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("manual"))
        return run_examples("docs/drop-in.md")


def test_the_drop_in_page(drop_in):
    assert drop_in["roc_auc_score"](drop_in["is_outlier"], drop_in["anomaly_scores"]) > 0.95
    assert drop_in["scores"].shape == (8,)


def test_pytorch_ood_agrees_with_scikit_learn(drop_in):
    auroc = drop_in["roc_auc_score"](drop_in["is_outlier"], drop_in["anomaly_scores"])
    assert drop_in["metrics"].compute()["AUROC"] == pytest.approx(auroc, abs=1e-4)


def test_no_other_page_has_examples():
    guides = ["getting-started", "inspection", "monitoring", "audit", "deploy", "kernels"]
    tested = ["README", *guides, "drop-in", "detector", "decisions"]
    assert sorted(page.stem for page in PAGES if examples(page)) == sorted(tested)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]
