"""Camera images through each interface, at sizes that nothing was tuned on."""

import time
from functools import cache, partial

import numpy as np
import pytest
import torch
from PIL import Image

from avoid_ext import Detector, example
from avoid_ext.models.backbone import Backbone
from avoid_ext.models.pretrained import load_pretrained
from avoid_ext.runtime.options import DEFAULT_BACKBONE
from avoid_ext.scorers.base import scoring

from . import runtimes
from .pictures import crops

TRAIN, FIT = 64, 200  # the first is enough to fill the memory bank


def plates(first, count, size):
    pictures = (Image.fromarray(example.plate(first + index)[0]) for index in range(count))
    return [np.asarray(picture.resize(size, Image.Resampling.BICUBIC)) for picture in pictures]


@cache
def fitted(backbone, device):
    return Detector(backbone=backbone, device=device).fit(plates(0, TRAIN, (640, 480)))


@pytest.mark.parametrize("size", [(640, 480), (4000, 3000)], ids=str)
@pytest.mark.parametrize(
    ("backbone", "precision", "count"),
    [(None, "auto", 40), ("auto", "auto", 20), ("auto", "float32", 6), ("auto", "bfloat16", 6)],
)
def test_wide_camera(alone, device, precisions, tmp_path, backbone, precision, count, size):
    if precision not in ("auto", *precisions):
        pytest.skip(f"this device has no {precision}")
    for index, pixels in enumerate(plates(100, count, size)):
        Image.fromarray(pixels).save(tmp_path / f"{index}.jpg", quality=92)
    fitted(backbone, device).save(model := tmp_path / ".model")
    job = partial(Detector.load(model, device=device, precision=precision).detect, tmp_path)
    case = f"`detect`, {count} JPEGs of {size[0]}x{size[1]}, backbone {backbone}, {precision}"
    assert alone(case, job).is_ood.mean() < 0.5


@cache
def backbone_peers(device):
    """Nine layers of the default backbone at 448 x 448, and their input."""
    pretrained = load_pretrained(DEFAULT_BACKBONE)
    network = pretrained.network.to(device)
    network.set_attn_implementation("sdpa")
    del network.encoder.layer[9:]
    levels = torch.nn.functional.interpolate(crops(1, (3, 256, 256)).float(), 448).to(device)
    black, white = pretrained.black.to(device), pretrained.white.to(device)
    stage = runtimes.Stage(
        lambda x: network(black + x / 255 * (white - black)).last_hidden_state, network
    )
    return stage, levels


def backbone_peer(name, stage, levels, folder):
    if name.startswith("PyTorch"):
        return runtimes.in_torch(stage, "bfloat16" in name)
    pytest.importorskip("openvino" if "OpenVINO" in name else "onnxruntime")
    if "int8" not in name:
        return runtimes.exported(stage, [levels], "bfloat16" in name)[name.rpartition(" ")[0]]
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load_from_string(runtimes.as_onnx(stage, levels))
    del model.graph.value_info[:]
    quantize_dynamic(model, folder / "int8.onnx", ["MatMul"], per_channel=True)
    return runtimes.in_onnx_runtime(str(folder / "int8.onnx"), False)


@pytest.mark.parametrize(
    ("precision", "peer"),
    [
        ("auto", "ONNX Runtime int8"),
        ("auto", "OpenVINO bfloat16"),
        ("auto", "PyTorch float32"),
        ("float32", "OpenVINO float32"),
        ("bfloat16", "OpenVINO bfloat16"),
    ],
)
def test_backbone(race, device, tmp_path, precision, peer):
    if device.type != "cpu" and not peer.startswith("PyTorch"):
        pytest.skip("this peer is for the CPU")
    stage, levels = backbone_peers(device)
    ours = Backbone(load_pretrained(DEFAULT_BACKBONE), device, precision)
    ours.keep_only(6, 9)

    def run():
        with scoring(device):
            return ours(levels)[0]

    other = partial(backbone_peer(peer, stage, levels, tmp_path), [levels])
    found, (wanted,) = race(f"The backbone in {ours.precision}, one of 448x448", run, {peer: other})
    assert torch.cosine_similarity(found, wanted.float(), dim=2).mean() > 0.9


def test_beside_patchcore(report, race, device):
    """A fit to 200 images, and then one decoded image to its score and map."""
    pytest.importorskip("anomalib")
    from .inspection import patchcore

    train, image = plates(0, FIT, (640, 480)), plates(FIT, 1, (640, 480))[0]
    started = time.perf_counter()
    detector = Detector(device=device, methods=()).fit(train)
    middle = time.perf_counter()
    model, transform = patchcore.fit(torch.tensor(x).permute(2, 0, 1) / 255 for x in train)
    report(f"`fit`, {FIT} of 640x480", middle - started, "PatchCore", time.perf_counter() - middle)

    def ours():
        found = detector.detect(image)
        return found.scores[0], found.maps[0]

    def both(pixels):
        found = model(pixels)
        return torch.cat([found.pred_score, found.anomaly_map.flatten()])

    def pixels():
        return [transform(torch.tensor(image).permute(2, 0, 1) / 255)[None]]

    stage = runtimes.Stage(both, model)
    runners = {"PyTorch": runtimes.in_torch(patchcore.with_fast_products(stage))}
    runners |= runtimes.exported(stage, pixels(), True)
    peers = {f"PatchCore in {name}": lambda run=run: run(pixels()) for name, run in runners.items()}
    (_, found), (wanted,) = race("`detect` and its map, one of 640x480", ours, peers)
    assert (found.shape, wanted.shape) == ((480, 640), (1 + 256**2,))


def test_wide_camera_fit(alone, device):
    job = partial(Detector(backbone=None, device=device).fit, plates(0, TRAIN, (640, 480)))
    assert alone(f"`fit`, {TRAIN} of 640x480, no backbone", job, 1).summary.left_out > 50
