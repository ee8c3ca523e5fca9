"""Says what a model file holds. Without one, says what was built, and checks each kernel on each
device against float64."""

import argparse
import platform

from ..report.text import printable
from .command import Parser, version

EXAMPLE = ["{} parts.safetensors", "{} --benchmark"]


def parse(parser: Parser) -> argparse.Namespace:
    parser.add_model_argument(nargs="?")
    parser.add_argument("--benchmark", action="store_true", help="time this machine instead")
    parser.add_device_flag()
    options = parser.parsed()
    if options.model is not None and options.benchmark:
        parser.error("--benchmark times models of its own, so it takes no MODEL")
    if options.device and not options.benchmark:
        parser.error("--device is for --benchmark")
    return options


def main(options: argparse.Namespace) -> int:
    if options.model is not None:
        from ..formats.contents import contents

        _print_facts(contents(options.model))
    elif options.benchmark:
        from ..runtime.devices import choose_device
        from .benchmark import benchmark

        print(benchmark(choose_device(options.device)))
    else:
        return _check_build()
    return 0


def _print_facts(facts: dict[str, str]) -> None:
    for name, fact in facts.items():
        print(printable(f"{name:20}{fact}"))


def _check_build() -> int:
    import torch

    from avoid_kernels import library
    from avoid_kernels.self_check import check_kernels

    from ..runtime.threads import thread_count

    obstacle = library.why_no_cuda()
    facts = {
        "avoid_ext": f"{version()}, kernels {library.source_hash}",
        "Python": f"{platform.python_version()} on {platform.machine()}",
        "torch": f"{torch.__version__}, {thread_count()} threads",
        "Instruction set": library.instruction_set(),
        "CUDA architectures": " ".join(library.cuda_architectures) or "none",
        "CUDA": f"not in use: {obstacle}" if obstacle else "in use",
    }
    _print_facts(facts)

    checks = {}
    for name in library.instruction_sets():
        library.use_instruction_set(name)
        checks[f"cpu ({name})"] = check_kernels(torch.device("cpu"))
    for index in range(0 if obstacle else torch.cuda.device_count()):
        device = torch.device("cuda", index)
        checks[f"{device} ({torch.cuda.get_device_name(device)})"] = check_kernels(device)
    for place, kernels in checks.items():
        print(f"\n{place}")
        for name, agrees in kernels.items():
            print(f"  {name:30}{'ok' if agrees else 'WRONG'}")
    return int(not all(all(kernels.values()) for kernels in checks.values()))
