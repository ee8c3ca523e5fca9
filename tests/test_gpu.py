"""The detector on a real GPU. test_device_use.py and tests/accelerator need none."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from avoid_ext import Detector
from avoid_ext.cli.benchmark import benchmark
from avoid_ext.report.metrics import measure
from avoid_ext.runtime import cuda_graphs as graphs
from avoid_kernels import dispatch, library

pytestmark = pytest.mark.skipif(library.why_no_cuda() is not None, reason="needs a GPU")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("method", ["joint", "php"])
def test_a_cpu_model_keeps_its_false_alarm_rate(detector, model_file, clothes, method, precision):
    loaded = Detector.load(model_file, device="cuda", precision=precision)
    found, want = (one.p_values(clothes[1], method) for one in (loaded, detector))
    assert np.abs(found - want).mean() < 0.01
    assert (found <= 0.05).mean() == pytest.approx((want <= 0.05).mean(), abs=0.01)


@pytest.mark.filterwarnings("error:running without a CUDA graph")
@pytest.mark.parametrize("method", ["joint", "avoid"])
def test_threads_share_graphs(model_file, clothes, method):
    loaded, images = Detector.load(model_file, device="cuda"), clothes[1][:200]
    want, loaded.cuda_graphs = loaded.score_samples(images, method), True
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda some: loaded.score_samples(some, method), images.split(2)))
    assert graphs._histories[loaded._model.scorers[method]].graphs[images[:2].shape]
    assert np.abs(np.concatenate(found) - want).max() < 1e-3 * want.std()


@pytest.mark.filterwarnings("error:running without a CUDA graph")
@pytest.mark.parametrize("cuda_graphs", [False, True])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_fit_detects(clothes, digits, precision, cuda_graphs):
    detector = Detector(device="cuda", precision=precision)
    detector.cuda_graphs = cuda_graphs
    detector.fit(clothes[0][:1500], epochs=3)
    assert measure(detector.score_samples(clothes[1]), detector.score_samples(digits)).auroc > 95


def test_the_kernels_are_in_use():
    assert dispatch.why_no_kernels(Detector().device) is None


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("matmul", ["highest", "high"])
@pytest.mark.parametrize("method", ["joint", "php"])
def test_scores_are_the_cpu_s(detector, model_file, clothes, method, matmul, kernels, monkeypatch):
    loaded, images = Detector.load(model_file), torch.cat([x[:200] for x in clothes])
    monkeypatch.setitem(dispatch._obstacles, loaded.device, None if kernels else "none")
    want = detector.score_samples(images, method)
    torch.set_float32_matmul_precision(matmul)
    try:
        found = loaded.score_samples(images.cuda(), method)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert np.abs(found - want).max() < 1e-3 * want.std()


def test_the_benchmark_finds_nothing_wrong():
    rows = benchmark(torch.device("cuda")).splitlines()[4:]
    assert all(row.split(" | ")[1].startswith("ok") for row in rows), rows


def test_torch_works_after_a_failed_capture(monkeypatch):
    def score(rows):
        return rows + rows.sum().item()

    monkeypatch.setattr(graphs, "_recorders", {})
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        [graphs.replayed(score, torch.ones(2, device="cuda")) for _ in range(4)]
    assert torch.randn(3, device="cuda").isfinite().all()
    torch.cuda.empty_cache()
