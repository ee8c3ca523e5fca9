"""Says what was built, and checks each kernel on each device against float64."""

import platform
from importlib.metadata import version

from .command import Parser


def main() -> int:
    Parser("info", __doc__).parse_args()
    import torch

    from avoid_kernels import library
    from avoid_kernels.self_check import check_kernels

    obstacle = library.why_no_cuda()
    facts = {
        "avoid_ext": f"{version('avoid_ext')}, kernels {library.source_hash}",
        "Python": f"{platform.python_version()} on {platform.machine()}",
        "torch": f"{torch.__version__}, {torch.get_num_threads()} threads",
        "Instruction set": library.instruction_set(),
        "CUDA architectures": " ".join(library.cuda_architectures) or "none",
        "CUDA": f"not in use: {obstacle}" if obstacle else "in use",
    }
    for name, fact in facts.items():
        print(f"{name:20}{fact}")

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
