"""One torch function, without our kernels, as each of the other runtimes runs it."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.util import find_spec

import torch
import torch._inductor.config
from torch import Tensor, nn

from avoid_kernels import references_only

from .timing import fastest

Chunks = Sequence[Tensor]
Runner = Callable[[Chunks], list[Tensor]]


class Stage(nn.Module):
    """A function of one tensor, with the modules whose weights it reads."""

    def __init__(self, function: Callable[[Tensor], Tensor], *modules: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs)


def in_torch(function: Callable, reduced: bool = False) -> Runner:
    def run(chunks: Chunks) -> list[Tensor]:
        cast = torch.autocast(chunks[0].device.type, torch.bfloat16, reduced)
        with torch.no_grad(), references_only(), cast:
            outputs = map(function, chunks)
            return [x.clone() if x.is_cuda else x for x in outputs]  # a graph reuses its output

    return run


def compiled(function: Callable, example: Tensor, reduced: bool = False) -> Runner:
    """Freezing lets the compiler treat the weights as constants, and pack them for oneDNN."""
    mode = "reduce-overhead" if example.is_cuda else None
    run = in_torch(torch.compile(function, dynamic=False, mode=mode), reduced)
    with torch._inductor.config.patch(freezing=True):
        run([example])
    return run


def as_onnx(stage: nn.Module, example: Tensor) -> bytes:
    with torch.no_grad(), references_only():
        return torch.onnx.export(stage, (example,), verbose=False).model_proto.SerializeToString()


def in_onnx_runtime(model: bytes | str, many: bool) -> Runner:
    """With `many`, each thread takes chunks of its own."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if many else torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows the next
    session = onnxruntime.InferenceSession(model, options)
    name, mapped = session.get_inputs()[0].name, _pool().map if many else map
    return lambda chunks: list(
        mapped(lambda x: torch.from_numpy(session.run(None, {name: x.numpy()})[0]), chunks)
    )


def in_openvino(model: bytes, many: bool, reduced: bool) -> Runner:
    import openvino

    core, threads = openvino.Core(), torch.get_num_threads()
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if reduced else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": threads if many else 1,
        "ENABLE_CPU_PINNING": False,  # it would pin the calling thread for the others too
    }
    network = core.compile_model(core.read_model(model), "CPU", settings)
    if not many:
        request = network.create_infer_request()
        return lambda chunks: [torch.from_numpy(request.infer(x.numpy())[0]) for x in chunks]
    queue, outputs = openvino.AsyncInferQueue(network, 2 * threads), {}
    queue.set_callback(lambda done, at: outputs.update({at: done.get_output_tensor().data.copy()}))

    def run(chunks: Chunks) -> list[Tensor]:
        for at, chunk in enumerate(chunks):
            queue.start_async(chunk.numpy(), at, share_inputs=True)
        queue.wait_all()
        return [torch.from_numpy(outputs[at]) for at in range(len(chunks))]

    return run


def exported(stage: nn.Module, chunks: Chunks, reduced: bool) -> dict[str, Runner]:
    """ONNX Runtime has no bfloat16 on x86, and runs in float32 either way."""
    if not chunks[0].is_cpu:
        return {}
    try:
        model = _cached_onnx(stage, chunks[0].shape, chunks[0].dtype)
    except torch.onnx.OnnxExporterError as error:
        warnings.warn(f"a stage stays in torch: {str(error.__cause__)[:200]}", stacklevel=1)
        return {}
    runners = {"ONNX Runtime": in_onnx_runtime(model, len(chunks) > 1)}
    if find_spec("openvino"):
        runners["OpenVINO"] = in_openvino(model, len(chunks) > 1, reduced)
    return runners


def best(runners: dict[str, Runner], chunks: Chunks) -> tuple[str, Runner]:
    name = fastest({name: partial(run, chunks) for name, run in runners.items()})
    return name, runners[name]


@cache
def _cached_onnx(stage: nn.Module, shape: torch.Size, dtype: torch.dtype) -> bytes:
    return as_onnx(stage, torch.zeros(shape, dtype=dtype))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(torch.get_num_threads())
