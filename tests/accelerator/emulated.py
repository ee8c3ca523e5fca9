"""An accelerator whose tensors live on the CPU. Importing this registers it with torch for good.

Like a GPU, it refuses to mix its tensors with the CPU's or to show them to NumPy, and its products
round to TF32 when torch's settings say so. `traits` makes it like CUDA or like Apple's MPS.
"""

from collections import Counter
from types import SimpleNamespace

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten, COMPOSITE = torch.ops.aten, torch._C.DispatchKey.CompositeImplicitAutograd
CUDA_KERNELS = {
    *("mixture_log_prob", "mixture_log_prob_backward", "decoder_log_prob", "row_program"),
    *("lstm_prior_kl", "lstm_prior_kl_gradients", "singular_values", "rank_search"),
    "image_statistics",
}
NOT_ON_MPS = ("svd", "eigh", "_fused_adam", "upsample_bilinear2d_aa")
INDEXING = {aten.index, aten.index_put_, aten._index_put_impl_}  # their indices may be the CPU's
FACTORS = {aten.mm: 0, aten.bmm: 0, aten.addmm: 1, aten.matmul: 0, aten.linear: 0}
CONVOLUTIONS = {aten.convolution, aten.conv2d, aten.conv_transpose2d}

traits = SimpleNamespace(kernels=False, apple=False, most_values=None)
calls = Counter()  # of the ops that would launch a kernel, and of copies "in" and "out"


class Backend(backend_registration._DummyBackendModule):
    get_rng_state = staticmethod(lambda device: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, device: None)
    manual_seed = staticmethod(lambda seed: None)
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16, torch.float16])


backend_registration._setup_privateuseone_for_python_backend("emulated", Backend())
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device("emulated", 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        if traits.apple and values.dtype == torch.float64:
            raise TypeError("this device has no float64")
        with torch.inference_mode(False):  # or no view of a weight could be made in that mode
            tensor = torch.Tensor._make_wrapper_subclass(
                cls, values.shape, values.stride(), values.storage_offset(),
                dtype=values.dtype, device=DEVICE,
            )  # fmt: skip
        tensor.held = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("copy the tensor to the CPU first")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, *args, **kwargs or {})


def rounded(values):
    """To the nearest TF32."""
    if values.dtype != torch.float32:
        return values
    return ((values.view(torch.int32) + (1 << 12)) & -(1 << 13)).view(torch.float32)


def check(op, args, kwargs):
    packet, name = op.overloadpacket, op.overloadpacket.__name__
    given = [args[0], *args[2:]] if packet in INDEXING else [args, kwargs]
    if packet is aten.index and not isinstance(args[0], OnDevice):
        raise RuntimeError("the indices of a tensor on the CPU must be there too")
    strays = [x for x in tree_leaves(given) if type(x) in (torch.Tensor, torch.nn.Parameter)]
    if any(x.dim() for x in strays) and packet not in (aten.copy_, aten.to, aten._to_copy):
        raise RuntimeError(f"{op} mixes the device's tensors with the CPU's")
    if op.namespace == "avoid_ext" and name != "file_bits":
        assert traits.kernels, f"{op} was called without kernels"
        assert name in CUDA_KERNELS, f"{op} has a kernel for the CPU alone"
    if traits.apple and any(word in name for word in NOT_ON_MPS):
        raise NotImplementedError(f"this device has no {op}")
    if traits.apple and "adaptive_avg_pool2d" in name and args[0].shape[-1] % args[1][-1]:
        raise RuntimeError("input sizes must be divisible by output sizes")


def run(op, *args, **kwargs):
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE):
        return op._op_dk(COMPOSITE, *args, **kwargs)  # inference mode has left it whole
    check(op, args, kwargs)
    packet, stays = op.overloadpacket, torch.device(kwargs.get("device") or DEVICE).type != "cpu"
    if packet is aten.copy_ and not isinstance(args[1], OnDevice):
        calls["in"] += args[1].nbytes
    elif not stays or (packet is aten.copy_ and not isinstance(args[0], OnDevice)):
        calls["out"] += args[-1].nbytes if packet is aten._to_copy else 0
    elif not op.is_view and "empty" not in op.name() and packet is not aten._unsafe_view:
        calls[packet.__name__] += 1
    wrappers = {id(x.held): x for x in tree_leaves([args, kwargs]) if isinstance(x, OnDevice)}
    plain, options = tree_map_only(OnDevice, lambda x: x.held, (list(args), kwargs))
    if "device" in options:
        options["device"] = "cpu"
    first = 0 if packet in CONVOLUTIONS and torch.backends.cudnn.allow_tf32 else None
    if packet in FACTORS and torch.backends.cuda.matmul.fp32_precision == "tf32":
        first = FACTORS[packet]
    if first is not None:
        plain[first : first + 2] = map(rounded, plain[first : first + 2])
    with torch._C._AutoDispatchBelowADInplaceOrView():
        result = op(*plain, **options)
    if "convolution" in op.name() and traits.most_values:
        largest = max(x.numel() for x in tree_leaves(result) if x is not None)
        if largest > traits.most_values:
            raise torch.OutOfMemoryError("out of memory")

    def wrapped(values):
        if not isinstance(values, torch.Tensor) or not stays or values is args[0]:
            return values
        if id(values) not in wrappers or not op._schema.is_mutable:
            return OnDevice(values)
        if (same := wrappers[id(values)]).shape != values.shape:  # as by squeeze_, or an out=
            same.data = OnDevice(values)
        return same

    return tree_map(wrapped, result)


def _factory(op):
    return lambda *args, **kwargs: OnDevice(op(*args, **kwargs | {"device": "cpu"}))


def _copy_from(source, target, non_blocking=False):
    """`torch.tensor` copies without asking `__torch_dispatch__`."""
    target.held.copy_(source)
    return target


_library = torch.library.Library("aten", "IMPL")
for factory in (aten.empty.memory_format, aten.empty_strided.default):
    _library.impl(factory, _factory(factory), "PrivateUse1")
_library.impl("_copy_from", _copy_from, "PrivateUse1")


def _lstm_cell(inputs, hidden, cell, input_bias, hidden_bias):
    entry, forget, new, output = (inputs + hidden + input_bias + hidden_bias).chunk(4, 1)
    cell = forget.sigmoid() * cell + entry.sigmoid() * new.tanh()
    return output.sigmoid() * cell.tanh(), cell, cell


_library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
