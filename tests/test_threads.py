"""The package's own threads: the same results at any count, and no OpenMP region to hang in."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from avoid_ext import Detector
from avoid_ext.runtime import threads
from avoid_kernels import library

CPU = torch.zeros(1)


@contextmanager
def pool_of(count):
    before = library.exchange_threads(count, 1, 1)
    try:
        yield
    finally:
        library.exchange_threads(*before)


def test_a_fit_and_its_scores_do_not_depend_on_the_threads(clothes):
    def scores(count):
        with pool_of(count):
            detector = Detector(device="cpu").fit(clothes[0][:400], epochs=1)
            return [detector.score_samples(clothes[1][:700], x) for x in ("joint", "avoid")]

    np.testing.assert_array_equal(scores(1), scores(3))


@pytest.mark.parametrize("method", ["joint", "avoid"])
def test_a_score_does_not_depend_on_its_batch(detector, clothes, method):
    alone = [detector.score_samples(image, method) for image in clothes[1][:9].split(1)]
    np.testing.assert_allclose(
        np.concatenate(alone),
        detector.score_samples(clothes[1][:99], method)[:9],
        rtol=1e-6,
        atol=1e-4,
    )


def test_the_callers_setting_comes_back(detector):
    before = torch.get_num_threads()
    with pytest.raises(ValueError, match="uint8"), threads.own_threads():
        detector.scorer()(torch.zeros(torch.get_num_threads()))
    assert (torch.get_num_threads(), library.pool_threads()) == (before, 0)


def test_spread_shares_items_and_keeps_their_order():
    meeting = threading.Barrier(2, timeout=60)

    def work(item):
        meeting.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    with pool_of(2):
        assert threads.spread(work, range(6), CPU) == [(item, 1, False) for item in range(6)]


def test_every_item_can_be_shared_among_more_threads():
    meeting = threading.Barrier(2, timeout=60)
    with pool_of(8):
        assert sorted(threads.spread(lambda _: meeting.wait(), range(2), CPU, every=True)) == [0, 1]


def test_spread_raises_what_an_item_raises_and_serves_many_callers():
    def caller(bad):
        with pool_of(3), pytest.raises(ZeroDivisionError):
            threads.spread(lambda item: 1 / (item - bad), range(30), CPU)
        with pool_of(3):
            return threads.spread(lambda item: item * bad, range(30), CPU)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(caller, range(30))) == [
            [x * bad for x in range(30)] for bad in range(30)
        ]


@pytest.mark.parametrize(("share", "count"), [(1.0, 3), (0.5, 1)])
def test_anothers_network_gets_torchs_threads_only_on_a_quiet_machine(monkeypatch, share, count):
    monkeypatch.setattr(threads, "_load", threads._Load())
    monkeypatch.setattr(threads.time, "thread_time", lambda: share * threads.time.monotonic())
    with pool_of(3), threads.torch_threads(CPU.device):
        assert torch.get_num_threads() == count


def test_a_quota_bounds_the_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(threads, "_cores", lambda: 3)
    assert threads.thread_count() == 3


FORKING = """
import os, signal, sys, torch
from avoid_ext import Detector, example
from formats.freeze import OwnVAE

torch.set_num_threads(2)
images = example.clothes()[0][:400].numpy()
plates = [example.plate(index)[0] for index in range(6)]
halves = torch.rand(99, 1, 28, 28).bfloat16()

def work():
    thumbnails = Detector(size=16, device="cpu").fit(images, epochs=1)
    own = Detector(vae=OwnVAE(), device="cpu").fit(images[:200], epochs=1)
    thumbnails.drift(images), own.score_samples(images, "avoid")
    thumbnails.save(path := f"{sys.argv[1]}/{os.getpid()}"), thumbnails.scorer()
    Detector.load(path, device="cpu").score_samples(halves)
    camera = Detector(backbone=None, region=plates[0][..., 0] > 0, device="cpu").fit(plates)
    camera = camera.detect(plates, 0.5)
    return [*thumbnails.score_samples(images), *camera.scores, camera.maps[0].max()]

torch.ones(1 << 20).sum()  # starts OpenMP's threads, which a child lacks
wanted = work()
if not os.fork():
    signal.alarm(120)
    os._exit(int(work() != wanted))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_forked_worker_fits_and_scores(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", FORKING, tmp_path], env=environment, check=True)
