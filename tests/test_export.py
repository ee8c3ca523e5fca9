"""A trace takes seconds, so four models cover the options between them."""

import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from avoid_ext import Detector, example
from avoid_ext.calibration.thresholds import Rule
from avoid_ext.data.records import within
from avoid_ext.formats import onnx_file, onnx_graph, onnx_trace
from avoid_ext.formats.onnx_ops import PortableOps
from avoid_ext.models import VAE, Architecture
from tiny_backbones import save_network

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def export(detector, path, method="joint", **rule):
    model = detector._model
    rule = model.settled(Rule(**rule), method)
    onnx_file.export_model(
        model, path, method=method, rule=rule, channel_order=detector.channel_order
    )


def resized(images, size):
    """[N, H, W, C], by another resampler than the reader's."""
    planes = images.transpose(0, 3, 1, 2).reshape(-1, *images.shape[1:3]).astype(np.float32)
    planes = np.stack([Image.fromarray(x).resize(size[::-1], Image.BILINEAR) for x in planes])
    return planes.reshape(len(images), -1, *size).transpose(0, 2, 3, 1).astype(images.dtype, "C")


def plates(first, count, defect=None):
    drawn = np.stack([example.plate(first + index, defect)[0] for index in range(count)])
    return resized(drawn, (120, 160))


def small_vae(channels):
    return VAE(channels, 28, 28, Architecture(latent=8, widths=(4, 8, 8)))


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def grey(clothes):
    """Grey thumbnails, with exemplars, given colour as well."""
    train, test = (x.permute(0, 2, 3, 1).numpy() for x in clothes)
    detector = Detector(device="cpu", vae=small_vae(1), methods=["joint", "elbo"])
    detector.fit(train[:300], epochs=1).update(255 - test[:3])
    spotted, noise = test[:8].copy(), np.random.default_rng(0).integers(0, 256, (2, 28, 28, 1))
    spotted[:, 2:7, 2:7] = noise[0, :5, :5]
    images = np.concatenate(
        [test[:24], 255 - test[:6], spotted, 0 * test[:1], noise.astype(np.uint8)]
    )
    stained = images.repeat(3, axis=3)
    stained[::2, :9, :9, 0] = 200
    batches = [
        images,
        images[:1],
        stained,
        *(resized(images, x) for x in [(56, 56), (301, 97), (17, 20)]),
    ]
    return detector, "joint", {"alpha": 0.1}, batches


@pytest.fixture(scope="module")
def deep(clothes, backbone):
    """Colour thumbnails of 16 bits, as BGR, through a backbone, by one of the paper's scores."""
    train, test = (300 + x.permute(0, 2, 3, 1).numpy() * np.uint16([15, 9, 4]) for x in clothes)
    options = {"backbone": backbone, "channel_order": "bgr", "evidence": ["meaning", "patch"]}
    detector = Detector(device="cpu", vae=small_vae(3), methods=["joint", "elbo"], **options)
    detector.fit(train[:200], epochs=1)
    images = np.concatenate([test[:12], test[:4, ..., ::-1], 20 * test[:2]])
    threshold = float(np.median(detector.score_samples(images, "elbo")))
    return detector, "elbo", {"threshold": threshold}, [images, resized(images, (75, 40))]


def camera_batches():
    images = np.concatenate([plates(50, 3), plates(60, 2, "scratch"), plates(70, 1) // 2])
    images[2, 40:70, 50:90] = (255, 0, 90)
    sizes = [(121, 161), (333, 517), (200, 90), (24, 700)]
    return [images, images[:1, ..., :1], *(resized(images, size) for size in sizes)]


@pytest.fixture(scope="module")
def filters():
    """Camera images without a backbone, within a region, and with every pixel."""
    region = np.zeros((50, 70), bool)
    region[4:45, 5:62] = True
    detector = Detector(device="cpu", backbone=None, region=region, resolution="native")
    detector.fit(plates(0, 10))
    return detector, "joint", {"alpha": 0.2}, camera_batches()


@pytest.fixture(scope="module")
def inspector(backbone):
    """Camera images through a transformer, after an update."""
    detector = Detector(device="cpu", backbone=backbone, resolution=128).fit(plates(0, 10))
    return detector.update(plates(61, 1, "scratch")), "joint", {"alpha": 0.2}, camera_batches()


@pytest.fixture(scope="module")
def exports():
    return {}


@pytest.fixture(params=["grey", "deep", "filters", "inspector"])
def exported(request, exports, tmp_path_factory):
    """The file, some batches, and what `detect` finds in them."""
    if request.param not in exports:
        detector, method, rule, batches = request.getfixturevalue(request.param)
        export(detector, path := tmp_path_factory.mktemp("onnx") / "model.onnx", method, **rule)
        found = [detector.detect(x, method=method, **rule) for x in batches]
        exports[request.param] = path, batches, found
    return exports[request.param]


@cache
def in_onnxruntime(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})


@cache
def in_openvino(path):
    core = pytest.importorskip("openvino").Core()
    network = core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda images: network(images).to_tuple()


def assert_agrees(outputs, found):
    scores, p_values, is_ood, maps, masks = outputs
    normal = found.calibration.of(found.method)
    allowed = 0.01 * normal.std()
    np.testing.assert_allclose(scores, found.scores, rtol=0, atol=allowed)
    np.testing.assert_allclose(p_values, found.calibration.p_values(found.method, scores), 1e-6)
    assert (is_ood == (scores < np.float64(found.threshold))).all()
    np.testing.assert_allclose(maps, np.stack(list(found.maps)), rtol=1e-3, atol=0.02)
    clear, expected = abs(found.scores - found.threshold) > allowed, np.stack(list(found.masks))
    assert (masks != expected)[clear].sum() <= 0.01 * expected.sum()


@pytest.mark.parametrize("runtime", [in_onnxruntime, in_openvino])
def test_it_answers_as_detect_does(exported, runtime):
    path, batches, detections = exported
    run = runtime(path)
    for images, found in zip(batches, detections, strict=True):
        assert_agrees(run(images), found)
    assert 0 < detections[0].is_ood.mean() < 1
    assert any(mask.any() for mask in detections[0].masks)


@pytest.mark.parametrize("runtime", [in_onnxruntime, in_openvino])
@pytest.mark.parametrize("exported", ["filters"], indirect=True)
def test_a_size_that_needs_other_tiles_is_flagged_without_a_score(exported, runtime):
    scores, p_values, is_ood, _, _ = runtime(exported[0])(resized(plates(0, 1), (660, 880)))
    assert np.isnan([scores, p_values]).all()
    assert is_ood.all()


def test_the_file_is_standard_and_describes_itself(exported):
    path, batches, (found, *_) = exported
    onnx.checker.check_model(model := onnx.load(path))
    assert {node.domain for node in model.graph.node} == {""}
    assert [(x.domain, x.version) for x in model.opset_import] == [("", 18)]
    (given,), outputs = model.graph.input, [x.name for x in model.graph.output]
    assert (given.name, outputs) == ("images", ["score", "p_value", "is_ood", "map", "mask"])
    assert (
        onnx.helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type) == batches[0].dtype
    )
    described = {entry.key: entry.value for entry in model.metadata_props}
    assert (float(described["alpha"]), float(described["threshold"])) == (
        found.alpha,
        found.threshold,
    )
    for folder in (
        Path(onnx_file.__file__).parent,
        Path(sys.prefix),
        path.parents[1],
        "site-packages",
    ):
        assert str(folder).encode() not in path.read_bytes()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("old", "new"),
    [((32, 32), (32, 32)), ((64, 96), (32, 32)), ((9, 13), (28, 28)), ((1080, 700), (37, 448))],
)
def test_the_resampler_is_the_readers(old, new, channels):
    images = torch.randint(256, (4, *old, channels), dtype=torch.uint8).permute(0, 3, 1, 2)
    expected = functional.interpolate(images, new, mode="bilinear", antialias=True)
    with PortableOps():
        found = functional.interpolate(images, new, mode="bilinear", antialias=True)
    assert torch.equal(found, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.interpolate(x, (11, 70), mode="bicubic", antialias=True),
        lambda x: functional.interpolate(x, 16, mode="bilinear", antialias=True),
        lambda x: functional.interpolate(x, (45, 20), mode="nearest-exact"),
        lambda x: functional.adaptive_avg_pool2d(x, (12, 50)),
        lambda x: functional.logsigmoid(100 * x),
        lambda x: 1e6 * torch.expm1(x / 1e6),
        lambda x: x.log().fmin(x.flip(0).abs()),
        lambda x: x.mean((0, -1)),
        lambda x: x.sum((1, 2, 3), keepdim=True),
    ],
)
def test_the_replacements_equal_torchs_functions(function):
    values = torch.randn(2, 3, 30, 41)
    with PortableOps():
        found = function(values)
    torch.testing.assert_close(found, function(values), rtol=1e-4, atol=2e-5)


def test_the_size_is_the_readers():
    for size in np.random.default_rng(0).integers(1, [700, 5000], (200, 2)).tolist():
        for areas in [(448**2, 448**2), (10_000, 90_000)]:
            assert tuple(onnx_graph._within(size, areas).tolist()) == within(size, areas)


def test_what_cannot_be_exported_is_refused_by_name(detector, filters, tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    for method in ("avoid", "dec", "php", "iwae"):
        with pytest.raises(ValueError, match=f"method {method} cannot be exported"):
            export(detector, path, method)
    with pytest.raises(ValueError, match="fdr cannot be exported"):
        export(detector, path, fdr=0.1)
    detector.save(tmp_path / "saved")
    with pytest.raises(ValueError, match="bfloat16 cannot be exported"):
        export(Detector.load(tmp_path / "saved", device="cpu", precision="bfloat16"), path)
    model = filters[0]._model
    for change, message in [
        ({"window": (-1000, 3000)}, "signed"),
        ({"window": (0.5, 80.0)}, "floating-point"),
        ({"height": 3000, "width": 4000, "areas": (1, 10**8)}, "48 tiles"),
    ]:
        changed = replace(model, preprocessing=replace(model.preprocessing, **change))
        with pytest.raises(ValueError, match=message):
            onnx_file.export_model(
                changed, path, method="joint", rule=Rule(0.2), channel_order="rgb"
            )
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match=r"needs onnxscript.*avoid_ext\[export\]"):
        export(detector, path)
    assert not path.exists()


def test_a_file_that_disagrees_is_not_written(exported, grey, tmp_path, monkeypatch):
    """The trace is that of another model or method."""
    monkeypatch.setattr(onnx_trace, "traced", lambda graph: onnx.load(exported[0]))
    (path := tmp_path / "model.onnx").write_text("the last good one")
    with pytest.raises(
        ValueError, match="cannot be exported: in ONNX Runtime, for images of shape"
    ):
        export(grey[0], path, "elbo")
    assert path.read_text() == "the last good one"


@pytest.mark.parametrize("exported", ["grey"], indirect=True)
def test_the_manuals_lines_need_only_onnxruntime(exported, tmp_path):
    path, (images, *_), (found, *_) = exported
    page = (Path(__file__).parents[1] / "docs/deploy.md").read_text("utf-8")
    (code,) = [x for x in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "onnxruntime" in x]
    (tmp_path / "model.onnx").write_bytes(path.read_bytes())
    Image.fromarray(images[0, ..., 0]).save(tmp_path / "part.png")
    barred = "import sys; sys.modules.update(torch=None, avoid_ext=None, onnx=None)\n"
    printed = subprocess.check_output(
        [sys.executable, "-c", barred + code], cwd=tmp_path, text=True
    )
    assert len(code.splitlines()) <= 10
    assert float(printed.split()[1]) == pytest.approx(found.scores[0], abs=0.01)
