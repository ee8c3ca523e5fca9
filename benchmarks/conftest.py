"""Fixtures for the speed benchmarks, and the table of ratios that ends a run."""

from functools import cache, partial

import pytest
import torch

from avoid_ext import Detector
from avoid_ext.devices import choose_device, has_bfloat16
from avoid_ext.models import VAE

from .pictures import crops
from .timing import Work, fastest, finished, in_turns

ROWS = []


def pytest_addoption(parser):
    parser.addoption("--device", help="cpu or cuda (default: a GPU if there is one)")


@pytest.fixture(scope="session")
def device(request):
    return choose_device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def large(device):
    """A batch that fills the device."""
    return 4096 if device.type == "cuda" else 256


@pytest.fixture(scope="session")
def precisions(device):
    return ["float32", "bfloat16"] if has_bfloat16(device) else ["float32"]


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()  # or it would stop compiling after a few shapes


@pytest.fixture(scope="session")
def model_file(device, tmp_path_factory):
    """Shape -> a default model. At 32 pixels its banks are full, as a large training set's are."""

    @cache
    def fit(shape):
        count = 5200 if shape[1] <= 32 else 300
        images = crops(count + 100, shape)
        images ^= torch.randint_like(images, 2)  # or the crops of the sky would be copies
        detector = Detector(size=shape[1:], device=device, vae=VAE(*shape), deduplicate=False)
        detector.fit(images[:count], epochs=0, calibration=images[count:])
        detector.save(path := tmp_path_factory.mktemp("model") / "model")
        return path

    return fit


@pytest.fixture
def report():
    """Adds a row to the table."""

    def add(case, seconds, peer="", peer_seconds=None, floor=None):
        others = (
            [f"{1e3 * peer_seconds:.4g}", peer, f"{peer_seconds / seconds:.2f}"] if peer else []
        )
        share = f"{floor / seconds:.0%}" if floor else ""
        ROWS.append([case, f"{1e3 * seconds:.4g}", *(others or [""] * 3), share])

    return add


@pytest.fixture
def race(benchmark, report, device):
    """Times `ours` in turns with the fastest of `peers`, and returns the results of both."""

    def run(case, ours, peers, work=None):
        peer = fastest(peers)
        results = finished(ours), finished(peers[peer])
        probes = (work or Work()).probes(device)
        jobs = {name: job for name, (job, _) in probes.items()}
        seconds = in_turns({"ours": ours, "peer": peers[peer], **jobs})
        floor = max((seconds[name] * count for name, (_, count) in probes.items()), default=None)
        report(case, seconds["ours"], peer, seconds["peer"], floor)
        benchmark.extra_info.update(seconds, peer_name=peer, floor=floor)
        benchmark.pedantic(finished, [ours], rounds=1 + int(0.1 / seconds["ours"]))
        return results

    return run


@pytest.fixture
def alone(benchmark, report):
    """Times a job that has no peer, and returns its result."""

    def run(case, job, rounds=3):
        result = benchmark.pedantic(partial(finished, job), rounds=rounds)
        if benchmark.enabled:
            report(case, benchmark.stats["median"])
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("median milliseconds")
    for row in [["Benchmark", "Ours", "Peer", "Which", "Ratio", "Floor / ours"], *ROWS]:
        terminalreporter.line(f"| {' | '.join(row)} |")
