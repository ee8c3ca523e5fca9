"""Fixtures for the latency benchmarks, and the table of ratios that ends a run."""

from collections import defaultdict

import pytest
import torch
from sklearn.datasets import load_sample_images

from avoid_ext.devices import choose_device

MEDIANS = defaultdict(dict)  # group -> contender -> seconds


def pytest_addoption(parser):
    parser.addoption("--device", help="cpu or cuda (default: a GPU if there is one)")


@pytest.fixture(scope="session")
def device(request):
    return choose_device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def photos(device):
    """480 crops of real photographs, uint8 [N, 3, 32, 32]."""
    whole = torch.stack([torch.tensor(image) for image in load_sample_images().images])
    crops = whole[:, :384].unfold(1, 32, 32).unfold(2, 32, 32).flatten(0, 2)
    order = torch.randperm(len(crops), generator=torch.Generator().manual_seed(0))
    return crops[order].contiguous().to(device)


@pytest.fixture(params=[1, 256], ids="batch{}".format)
def batch(request):
    torch.manual_seed(0)
    torch.compiler.reset()  # or a second shape would be compiled as dynamic, which is slower
    return request.param


@pytest.fixture
def race(benchmark, device, batch):
    """Times `function` as one contender in a group, and returns its result."""

    def run(group, contender, function):
        def finished():
            result = function()
            if device.type == "cuda":
                torch.cuda.synchronize()
            return result

        for _ in range(3):
            finished()
        benchmark.group = f"{group}, batch {batch}"
        result = benchmark(finished)
        if benchmark.enabled:
            MEDIANS[benchmark.group][contender] = benchmark.stats["median"]
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("median milliseconds")
    terminalreporter.line("| Benchmark | Ours | Fastest peer | Which | Ratio |")
    for group, medians in sorted(MEDIANS.items()):
        peers = {name: seconds for name, seconds in medians.items() if not name.startswith("ours")}
        for name in sorted(medians.keys() - peers.keys()) if peers else ():
            fastest = min(peers, key=peers.get)
            terminalreporter.line(
                f"| {group}{name.removeprefix('ours')} | {1e3 * medians[name]:.3g} | "
                f"{1e3 * peers[fastest]:.3g} | {fastest} | {peers[fastest] / medians[name]:.1f} |"
            )
