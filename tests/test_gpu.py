"""The detector on a real GPU. test_device_use.py checks what it can of the same without one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from avoid_ext import Detector
from avoid_ext.report.metrics import measure
from avoid_ext.runtime import cuda_graphs as graphs
from avoid_kernels import library

pytestmark = pytest.mark.skipif(library.why_no_cuda() is not None, reason="needs a GPU")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("method", ["joint", "php"])
def test_a_cpu_model_keeps_its_false_alarm_rate(detector, model_file, clothes, method, precision):
    loaded = Detector.load(model_file, device="cuda", precision=precision)
    found, want = (one.p_values(clothes[1], method) for one in (loaded, detector))
    assert np.abs(found - want).mean() < 0.01
    assert (found <= 0.05).mean() == pytest.approx((want <= 0.05).mean(), abs=0.01)


@pytest.mark.filterwarnings("error:scoring without a CUDA graph")
@pytest.mark.parametrize("method", ["joint", "avoid"])
def test_threads_share_graphs(model_file, clothes, method):
    loaded, images = Detector.load(model_file, device="cuda"), clothes[1][:200]
    want = loaded.score_samples(images, method)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda some: loaded.score_samples(some, method), images.split(2)))
    assert graphs._histories[loaded._model.scorers[method]].graphs[2]
    assert np.abs(np.concatenate(found) - want).max() < 0.01 * want.std()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_fit_detects(clothes, digits, precision):
    fitted = Detector(device="cuda", precision=precision).fit(clothes[0][:1500], epochs=3)
    assert measure(fitted.score_samples(clothes[1]), fitted.score_samples(digits)).auroc > 95
