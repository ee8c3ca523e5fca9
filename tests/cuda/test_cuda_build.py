"""What nvcc makes of the kernels, as far as that can be seen without a GPU."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from emulator_build import FLAGS, SOURCES, run, run_each

from avoid_kernels import library

WRONG = torch.zeros(1)
needs_cuda_build = pytest.mark.skipif(
    not (library.cuda_architectures and torch.version.cuda),
    reason="avoid_ext or torch was built without CUDA",
)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
def test_no_kernel_spills_registers_or_has_a_stack(tmp_path):
    """The oldest architecture and an H100's. The build warns of spills in those it compiles."""

    def report(job):
        source, architecture = job
        return run(
            *("nvcc", *FLAGS, "-O3", "-DNDEBUG", f"-arch=sm_{architecture}", "-Xptxas=-v"),
            *("-cubin", source, "-o", tmp_path / f"{source.stem}_{architecture}.cubin"),
        )

    jobs = [(source, architecture) for source in SOURCES for architecture in (75, 90)]
    for text in run_each(report, jobs):
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", text)) == {"0"}, text


@needs_cuda_build
@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("mixture_log_prob", (WRONG, WRONG)),
        ("mixture_log_prob_backward", (WRONG, WRONG, WRONG)),
        ("singular_values", (WRONG,)),
        ("image_statistics", (WRONG,)),
        ("rank_search", (WRONG, 1.0)),
        ("lstm_prior_kl", (WRONG, WRONG, WRONG, [])),
    ],
)
def test_the_built_library_checks_arguments_before_it_needs_a_gpu(op, arguments):
    cuda = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    with pytest.raises(ValueError, match=r"must .* got Float\[1\]"):
        getattr(torch.ops.avoid_ext, op).default.redispatch(cuda, *arguments)


@needs_cuda_build
@pytest.mark.skipif(not shutil.which("readelf"), reason="readelf is not on the PATH")
def test_the_built_library_shares_no_cuda_runtime_with_torch():
    """Otherwise it would load only under a torch of nvcc's own CUDA version."""
    binary = Path(library.__file__).with_name("libavoid_cuda.so")
    links = run("readelf", "--wide", "--dynamic", "--dyn-syms", binary)
    assert "aoti_torch_get_current_cuda_stream" in links
    assert not re.findall(r"\[libcuda\S*| _*cuda[A-Z]\w*", links)
