"""DINOv2's layers with int8 products, for the CPU."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from avoid_kernels import (
    Quantised,
    attention,
    int8_linear,
    int8_linear_gelu,
    library,
    linear,
    quantise,
    reference,
)

from ..runtime.chunks import joined
from ..runtime.threads import spread, thread_count

BLOCK_ROWS = 260  # tokens that go through a layer together, and stay in the cache between products
FEWEST_ROWS = 64
MOST_SIZES = 8  # whose position embeddings are kept


def suits_int8(network: Any) -> bool:
    config = network.config
    return bool(
        config.model_type in ("dinov2", "dinov2_with_registers")
        and not config.use_swiglu_ffn
        and config.hidden_act == "gelu"
        and config.hidden_size % 128 == config.hidden_size * config.mlp_ratio % 128 == 0
        and config.hidden_size // config.num_attention_heads % 16 == 0
    )


class _Weights(nn.Module):
    """Linear layers side by side, times a `gain` for each output. Their own weights are rounded
    too."""

    levels: Tensor
    scales: Tensor
    bias: Tensor

    def __init__(self, *layers: nn.Linear, gain: Tensor | float = 1.0) -> None:
        super().__init__()
        parts = [reference.quantise(layer.weight.double()) for layer in layers]
        for layer, (levels, scales) in zip(layers, parts, strict=True):
            layer.weight = nn.Parameter(reference.rotate(levels * scales[:, None]).float())
        biases: list[Tensor] = [
            x.weight.new_zeros(len(x.weight)) if x.bias is None else x.bias for x in layers
        ]
        self.register_buffer("levels", torch.cat([levels for levels, _ in parts]))
        self.register_buffer("scales", torch.cat([scales for _, scales in parts]).float() * gain)
        self.register_buffer("bias", torch.cat(biases) * gain)

    def operands(self) -> tuple[Quantised, Tensor]:
        return Quantised(self.levels, self.scales), self.bias


class _Layer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        heads = layer.attention
        self.norm1, self.norm2 = layer.norm1, layer.norm2
        self.qkv = _Weights(heads.q_proj, heads.k_proj, heads.v_proj)
        self.mix = _Weights(heads.o_proj, gain=layer.layer_scale1.lambda1)
        self.widen = _Weights(layer.mlp.fc1)
        self.narrow = _Weights(layer.mlp.fc2, gain=layer.layer_scale2.lambda1)

    def before_attention(self, rows: Tensor) -> Tensor:
        return int8_linear(_normalised(rows, self.norm1), *self.qkv.operands())

    def after_attention(self, rows: Tensor, attended: Tensor) -> Tensor:
        rows = int8_linear(quantise(attended), *self.mix.operands(), rows)
        wide = int8_linear_gelu(_normalised(rows, self.norm2), *self.widen.operands())
        return int8_linear(wide, *self.narrow.operands(), rows)


def _normalised(rows: Tensor, norm: nn.LayerNorm) -> Quantised:
    return quantise(rows, (norm.weight, norm.bias), norm.eps)


class Int8Transformer(nn.Module):
    """Pixel values [B, 3, H, W] -> the hidden states [B, T, E], the embeddings' first.

    Making one rounds the weights of `network` to the same values, in place. That network then
    stands in for this one wherever there are no int8 products, and differs only by not rounding
    activations. Every token has its own scale, so an image's result does not depend on its batch.

    Attributes:
        kept: the hidden states that are wanted, or None for all. The others come back empty.
    """

    kept: Collection[int] | None = None

    @torch.no_grad()
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.embeddings: Any = network.embeddings
        self.heads: int = network.config.num_attention_heads
        self.layers: Any = nn.ModuleList(_Layer(layer) for layer in network.encoder.layer)
        self._blanks: dict[tuple[int, ...], Tensor] = {}

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        states = [self._embedded(pixels)]
        batch, tokens, width = states[0].shape
        qkv = pixels.new_empty(batch, tokens, 3 * width)
        count = 1 if torch.compiler.is_compiling() else _count_blocks(batch * tokens)
        rows = attended = _blocks(states[0], count)
        targets = _blocks(qkv, count)

        def between_attentions(done: _Layer | None, following: _Layer | None, at: int) -> Tensor:
            own = rows[at] if done is None else done.after_attention(rows[at], attended[at])
            if following is not None:
                targets[at].copy_(following.before_attention(own))
            return own

        for done, following in zip([None, *self.layers], [*self.layers, None], strict=True):
            rows = spread(
                partial(between_attentions, done, following), range(count), qkv, every=True
            )
            if done is not None:
                kept = self.kept is None or len(states) in self.kept
                states.append(joined(rows).view(batch, tokens, width) if kept else qkv[:, :0, :0])
            if following is not None:
                attended = _blocks(attention(qkv, self.heads, reduced=_has_bfloat16), count)
        return tuple(states)

    def _embedded(self, pixels: Tensor) -> Tensor:
        """The embeddings are affine in the pixels, and those of a blank image depend only on its
        size."""
        if torch.compiler.is_compiling():
            tokens: Tensor = self.embeddings(pixels)
            return tokens
        if (blank := self._blanks.get(size := pixels.shape[2:])) is None:
            blank = self.embeddings(pixels.new_zeros(1, 3, *size))
            self._blanks = dict(list(self._blanks.items())[1 - MOST_SIZES :]) | {size: blank}
        weight = self.embeddings.patch_embeddings.projection.weight
        side = weight.shape[2]
        patches = pixels.movedim(1, 3).unfold(1, side, side).unfold(2, side, side).movedim(3, 5)
        projected = linear(patches.flatten(3).flatten(0, 2), weight.movedim(1, 3).flatten(1))
        tokens, count = blank.repeat(len(pixels), 1, 1), patches.shape[1:3].numel()
        tokens[:, -count:] += projected.view(len(pixels), count, len(weight))
        return tokens


def _count_blocks(rows: int) -> int:
    """As many for each thread, unless they would be too small to repay reading the weights."""
    threads = thread_count()
    return min(-(-rows // (BLOCK_ROWS * threads)) * threads, -(-rows // FEWEST_ROWS))


def _blocks(tokens: Tensor, count: int) -> Sequence[Tensor]:
    rows = tokens.flatten(0, 1)
    return [rows] if count == 1 else rows.tensor_split(count)


_has_bfloat16 = library.has_paired_products()
