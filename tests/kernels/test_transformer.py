import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from avoid_kernels import Quantised, attention, int8_linear, int8_linear_gelu, quantise, reference
from fused_cases import assert_near, doubled


def values_of(rows):
    return reference.rotate(rows.levels.double() * rows.scales[:, None])


def assert_quantised(found, wanted):
    """Within half a step, and a little for float32."""
    error = (reference.rotate(values_of(found) - wanted)).abs().amax(1)
    assert (error <= 0.52 * found.scales).all()
    assert (found.levels.abs().amax(1) == 127).all()


@pytest.mark.parametrize(("reduced", "share"), [(False, 1e-5), (True, 2e-2)])
@pytest.mark.parametrize("sizes", [(1, 1, 16), (17, 3, 16), (101, 2, 80), (0, 2, 16)])
def test_attention_equals_float64(cpu, sizes, reduced, share):
    tokens, heads, size = sizes
    qkv = 1.5 * torch.randn(2, tokens, 3 * heads * size)
    wanted = reference.attention(qkv.double(), heads) if tokens else qkv[..., : heads * size]
    assert_near(attention(qkv, heads, reduced=reduced), wanted, share)


@pytest.mark.parametrize("reduced", [False, True])
def test_attention_survives_large_scores(cpu, reduced):
    qkv = torch.cat([100 * torch.eye(16)] * 2 + [torch.randn(16, 16).bfloat16().float()], 1)[None]
    assert_near(attention(qkv, 1, reduced=reduced), qkv[..., 32:])


@pytest.mark.parametrize("normalised", [False, True])
def test_quantise(cpu, normalised):
    rows, norm = torch.randn(384, 9).T + 2, [*torch.randn(2, 384)] * normalised
    wanted = functional.layer_norm(rows, [384], *norm, 1e-6) if normalised else rows
    assert_quantised(quantise(rows, norm, 1e-6), wanted)
    assert_quantised(Quantised(*reference.quantise(rows, norm, 1e-6)), wanted)


def test_rotation_spares_the_small_channels_beside_a_large_one():
    rows = torch.randn(50, 128)
    rows[:, 5] = 100
    assert (values_of(quantise(rows)) - rows).std() < 0.2 * (100 / 127 / 12**0.5)


def test_blank_and_nan_rows(cpu):
    rows = torch.zeros(2, 128)
    rows[1, 77] = torch.nan
    found = values_of(quantise(rows))
    assert (found[0] == 0).all()
    assert found[1].isnan().all()


def test_products(cpu):
    rows, weight = quantise(torch.randn(19, 256)), quantise(torch.randn(128, 256) / 4)
    bias, residual = torch.randn(128), torch.randn(19, 128)
    wanted = functional.linear(values_of(rows), values_of(weight), doubled(bias))
    assert_near(int8_linear(rows, weight, bias), wanted)
    assert_near(int8_linear(rows, weight, bias, residual), wanted + residual)
    assert_quantised(int8_linear_gelu(rows, weight, bias), functional.gelu(wanted))


def test_products_stay_exact_where_onednn_would_saturate():
    code = """import torch, avoid_kernels as k
rows = k.Quantised(torch.full((40, 128), 127, dtype=torch.int8), torch.ones(40))
weight = k.Quantised(rows.levels[:16], rows.scales[:16])
assert (k.int8_linear(rows, weight, torch.zeros(16)) == 128 * 127**2).all()"""
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True
    )


def test_arguments():
    ops, scales = torch.ops.avoid_ext, (torch.rand(2), torch.rand(128), torch.rand(128))
    sums = torch.randint(99, (2, 128), dtype=torch.int32)
    torch.library.opcheck(ops.attention, (torch.randn(1, 3, 48), 1, False))
    torch.library.opcheck(ops.quantise, (sums.float(), [], 0.0))
    torch.library.opcheck(ops.dequantise, (sums, *scales, None))
    torch.library.opcheck(ops.requantise_gelu, (sums, *scales))
    with pytest.raises(ValueError, match="whose width 128 divides"):
        quantise(torch.zeros(2, 100))
    with pytest.raises(ValueError, match="sums must be int32"):
        ops.dequantise(sums.long(), *scales, None)
    with pytest.raises(ValueError, match="for 5 heads"):
        attention(torch.zeros(1, 2, 96), 5)
