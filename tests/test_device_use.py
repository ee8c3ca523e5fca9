"""What a GPU asks of the Python layer, checked on the CPU by watching every op that it calls."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from avoid_ext import Detector
from avoid_ext.models import VAE, Architecture
from avoid_ext.runtime import cuda_graphs as graphs
from avoid_ext.runtime.options import METHODS
from avoid_ext.training import Budget, Subset, train_vae
from avoid_kernels import references_only

aten = torch.ops.aten
WAITS = {aten.item, aten._local_scalar_dense, aten.is_nonzero, aten.nonzero, aten.equal}


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it refuses to wait, and replays the same ops on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket in WAITS | {aten.lift_fresh}:
            raise RuntimeError(f"{op} is not permitted while capturing")
        result = op(*args, **kwargs or {})
        self.calls.append((op, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for op, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def captured(monkeypatch):
    """The graphs that have been made."""
    made = []
    monkeypatch.setattr(graphs, "_recorders", {})
    monkeypatch.setattr(graphs, "DEVICE_TYPE", "cpu")
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", Mock(), raising=False)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: made.append(Graph()) or made[-1])
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_, **__: graph)
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    for name in ("Stream", "current_stream", "Event", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    return made


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
def test_every_scorer_is_captured_and_threads_get_their_own(captured, detector, clothes, method):
    scorer, batches = detector.scorer(method), clothes[1][:24].split(2)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda images: graphs.replayed(scorer, images), batches))
    (graph,) = captured
    assert graph.replays == 1 + len(batches) - graphs.PLAIN_CALLS
    assert torch.equal(torch.cat(found), torch.cat([scorer(images) for images in batches]))


def test_graphs_are_few_and_small(captured, detector, clothes):
    scorer = detector.scorer("elbo")
    for size in [0, 400, *range(1, 12)] * 3:
        assert len(graphs.replayed(scorer, clothes[1][:size])) == size
    assert len(captured) == graphs.MOST_GRAPHS
    assert max(len(graph.calls[-1][-1]) for graph in captured) == graphs.MOST_GRAPHS


@pytest.mark.parametrize(
    ("score", "reason"),
    [
        (lambda images: images.float().sum((1, 2, 3)) + images.sum().item(), "not permitted"),
        (lambda images: torch.from_numpy(images.numpy().std((1, 2, 3))), "not permitted|differ"),
    ],
)
def test_a_failed_capture_changes_no_score(captured, clothes, score, reason):
    with pytest.warns(UserWarning, match=reason):
        found = [graphs.replayed(score, images) for images in clothes[1][:5].split(1)]
    assert found == [score(images) for images in clothes[1][:5].split(1)]
    assert not captured[0].replays or "differ" in reason


def test_a_failed_capture_is_cleaned_up_and_is_the_last(captured, clothes):
    def score(images):
        return images.sum((1, 2, 3)) + images.sum().item()

    with pytest.warns(UserWarning, match="without a CUDA graph") as seen:
        [graphs.replayed(score, clothes[1][:size]) for size in [1, 2] * 4]
    assert len(seen) == 1
    torch._C._cuda_endAllocateToPool.assert_called_once()
    assert len(captured) == 2  # the second is trivial, and resets torch's generator


def test_nothing_is_captured_unasked(captured, detector, quick, clothes):
    for _ in range(5):
        detector.score_samples(clothes[1][:2])
    quick(clothes[0][:300], epochs=2)
    assert not captured


@pytest.mark.filterwarnings("error:running without a CUDA graph")
@pytest.mark.parametrize("likelihood", ["logistic", "bernoulli"])
def test_training_from_graphs_gives_the_same_model(captured, clothes, likelihood):
    def scores(cuda_graphs):
        vae = VAE(1, 28, 28, Architecture(latent=8, widths=(4, 8), likelihood=likelihood))
        detector = Detector(device="cpu", vae=vae, methods="php")
        detector.cuda_graphs = cuda_graphs
        return detector.fit(clothes[0][:200], epochs=4).score_samples(clothes[1][:20], "php")

    np.testing.assert_allclose(scores(True), scores(False), rtol=1e-5)
    assert len(captured) >= 2  # the VAE's and the prior's
    assert all(graph.replays > 1 for graph in captured)


def test_training_steps_do_not_wait(clothes):
    class Waits(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            self.count += op.overloadpacket in WAITS
            return op(*args, **kwargs or {})

    def waits(steps):
        vae, images = VAE(1, 28, 28, Architecture(latent=8, widths=(4, 8))), clothes[0][:64]
        with Waits() as mode:
            train_vae(vae, Subset.of(images), Subset.of(images), Budget(steps=steps))
        return mode.count

    assert waits(1) == waits(6) > 0


class TF32(TorchDispatchMode):
    """Rounds the operands of every product to ten bits of mantissa, so a cosine may exceed one."""

    PRODUCTS = ("convolution", "conv2d", "conv_transpose2d", "linear", "matmul", "mm", "bmm")

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        if name in (*self.PRODUCTS, "addmm") and args[0].dtype == torch.float32:
            args, first = list(args), int(name == "addmm")
            for at in (first, first + 1):
                args[at] = ((args[at].view(torch.int32) + 4096) & -8192).view(torch.float32)
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("method", ["joint", "avoid"])
def test_tf32_keeps_the_false_alarm_rate(detector, clothes, method):
    """As in an exported or compiled scorer, which `scoring` cannot keep from TF32."""
    images = torch.cat([clothes[1][:400], clothes[0][:100]])
    want = detector.p_values(images, method)
    with references_only(), TF32():
        found = detector.p_values(images, method)
    assert 0 < np.abs(found - want).mean() < 0.005
    assert (found <= 0.05).mean() == pytest.approx((want <= 0.05).mean(), abs=0.005)


def test_tf32_with_an_idle_belt_still_flags(clothes):
    images = clothes[0][:400].clone()
    images[::2] = images[0]
    vae = VAE(1, 28, 28, Architecture(latent=8, widths=(4, 8)))
    with references_only(), TF32():
        fitted = Detector(device="cpu", vae=vae, methods=()).fit(images, epochs=1)
        assert fitted.score_samples(images).min() > -1e6
        assert fitted.is_ood(torch.randint_like(images[:20], 256)).all()
    assert all(np.abs(scores).max() < 1e6 for scores in fitted.calibration.scores.values())
