"""A list of tensors that moves to a temporary file once it outgrows a little memory."""

import tempfile
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

IN_MEMORY = 1 << 27  # bytes


class TensorList(Sequence[Tensor]):
    """The tensors may differ in shape. They come back on the CPU."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[tuple[int, torch.Size, torch.dtype]] = []
        self.nbytes = 0

    def append(self, tensor: Tensor) -> None:
        self._file.seek(self.nbytes)
        try:
            self._file.write(_bytes_of(tensor.cpu().contiguous()))
        except OSError as error:
            size = f"{(self.nbytes + tensor.nbytes) / 1e9:.1f} GB"
            raise OSError(f"cannot keep {size} for the fit in TMPDIR: {error.strerror}") from error
        self._entries.append((self.nbytes, tensor.shape, tensor.dtype))
        self.nbytes += tensor.nbytes

    def extend(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.append(tensor)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        start, shape, dtype = self._entries[index]
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        self._file.seek(start)
        self._file.readinto(_bytes_of(tensor))
        return tensor


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data
