"""Fixtures for the speed benchmarks, and the table of ratios that ends a run."""

from functools import cache, partial

import numpy as np
import pytest
import torch

from avoid_ext import Detector
from avoid_ext.models import VAE
from avoid_ext.runtime.devices import choose_device, has_bfloat16

from .pictures import crops
from .timing import FEWEST_TURNS, SECONDS_OF_TURNS, TURN_SECONDS, Work, fastest, finished, turn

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
    """Shape -> a default model. Up to 64 pixels its banks are full, as a large training set's
    are."""

    @cache
    def fit(shape):
        count = 5200 if shape[1] <= 64 else 300
        images = crops(count + 100, shape)
        images ^= torch.randint_like(images, 2)  # or the crops of the sky would be copies
        detector = Detector(size=shape[1:], device=device, vae=VAE(*shape), deduplicate=False)
        if shape[1] > 64:  # or these would count as camera images
            detector.evidence = ("texture", "tone", "outline", "content", "spot")
        detector.fit(images[:count], epochs=0, calibration=images[count:])
        detector.save(path := tmp_path_factory.mktemp("model") / "model")
        return path

    return fit


@pytest.fixture
def report():
    """Adds a row to the table."""

    def add(case, seconds, baseline="", baseline_seconds=None, floor=None):
        others = (
            [f"{1e3 * baseline_seconds:.4g}", baseline, f"{baseline_seconds / seconds:.2f}"]
            if baseline
            else []
        )
        share = f"{floor / seconds:.0%}" if floor else ""
        ROWS.append([case, f"{1e3 * seconds:.4g}", *(others or [""] * 3), share])

    return add


@pytest.fixture
def race(benchmark, report, device):
    """Times `ours` in turns with the fastest of `baselines`, and returns the results of both."""

    def run(case, ours, baselines, work=None):
        baseline = fastest(baselines)
        results = finished(ours), finished(baselines[baseline])
        probes = (work or Work()).probes(device)
        jobs = {name: job for name, (job, _) in probes.items()}
        others = {"baseline": baselines[baseline], **jobs}
        turns = []

        def take_the_others_turns():
            turns.append([turn(job) for job in others.values()])
            if once < TURN_SECONDS:
                turn(ours)  # so that a short job runs on warm caches, as the others do

        once = turn(ours)
        rounds = max(
            FEWEST_TURNS, int(SECONDS_OF_TURNS / (len(others) + 1) / max(once, TURN_SECONDS))
        )
        benchmark.pedantic(partial(finished, ours), setup=take_the_others_turns, rounds=rounds)
        if benchmark.enabled:
            seconds = dict(zip(others, np.median(turns, axis=0).tolist(), strict=True))
            floor = max((seconds[name] * probes[name][1] for name in probes), default=None)
            report(case, benchmark.stats["median"], baseline, seconds["baseline"], floor)
            benchmark.extra_info.update(seconds, baseline_name=baseline, floor=floor)
        return results

    return run


@pytest.fixture
def alone(benchmark, report):
    """Times a job that has no baseline, and returns its result."""

    def run(case, job, rounds=3):
        result = benchmark.pedantic(partial(finished, job), rounds=rounds)
        if benchmark.enabled:
            report(case, benchmark.stats["median"])
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("median milliseconds")
    for row in [["Benchmark", "Ours", "Baseline", "Which", "Ratio", "Floor / ours"], *ROWS]:
        terminalreporter.line(f"| {' | '.join(row)} |")
