"""Exports a detector as one ONNX file, which needs neither torch nor this package."""

from collections.abc import Iterator
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any

import numpy as np

from avoid_kernels import references_only

from ..calibration.thresholds import Rule
from ..data import Input, Preprocessing
from ..data.records import Array
from ..data.views import Size
from ..detection.detections import Detections
from ..detection.inference import measure
from ..detection.model import Model
from ..runtime.files import StrPath, write_atomically
from ..runtime.threads import thread_count
from .onnx_graph import DetectionGraph

LIBRARIES = ("onnx", "onnxscript", "onnxruntime")
METHODS = ("joint", "elbo")
OBSTACLES = {"php": "the LSTM prior", "iwae": "a pass of the decoder for each sample"}
MOST_TILES = 16  # each is traced on its own
MOST_BYTES = 2**31 - 1  # of a protocol buffer
SPREAD_SHARE = 0.01  # of the normal scores' standard deviation, by which a score may be off
ROUNDING = 2e-4  # of the score itself, beyond that: the trial images are far outliers
MAP_SHARE = 0.01  # of the map's largest value, by which it may be off on average


def export_model(
    model: Model, path: StrPath, *, method: str, rule: Rule, channel_order: str
) -> None:
    """For a rule that has been `settled`. Nothing is written unless ONNX Runtime agrees."""
    _refuse_unsuited(model, method, rule)
    if missing := [name for name in LIBRARIES if find_spec(name) is None]:
        raise ImportError(
            f"exporting needs {', '.join(missing)}; run pip install 'avoid_ext[export]'"
        )
    from .onnx_trace import traced

    graph = DetectionGraph(model, method, rule, channel_order)
    if graph.tiles > MOST_TILES:
        raise ValueError(
            f"resolution={model.resolution!r} cannot be exported: it cuts a typical image into "
            f"{graph.tiles} tiles, and the limit is {MOST_TILES}; fit with a lower resolution"
        )
    try:
        proto = traced(graph)
    except Exception as error:  # another's network makes the tracer raise almost anything
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise ValueError(f"{_named(model)} cannot be exported to ONNX: {cause}") from error
    proto.producer_name = "avoid_ext"
    described = {"method": method, "channel_order": channel_order}
    described |= {"alpha": repr(graph.verdicts.alpha), "threshold": repr(graph.verdicts.threshold)}
    for key, value in described.items():
        proto.metadata_props.add(key=key, value=value)
    content = proto.SerializeToString()
    _check(content, model, graph, rule, channel_order)
    write_atomically(path, content)


def _refuse_unsuited(model: Model, method: str, rule: Rule) -> None:
    model.scorer(method)
    shape, backbone = model.preprocessing, model.networks.backbone
    if method not in METHODS:
        needs = OBSTACLES.get(method, "an SVD or an image encoder")
        raise ValueError(
            f"the method {method} cannot be exported to ONNX, since it needs {needs}; "
            f"these can: {', '.join(METHODS)}"
        )
    if rule.fdr is not None:
        raise ValueError("fdr cannot be exported, since it depends on the batch; give alpha")
    if model.networks.scoring_vae is not model.networks.vae or (backbone and backbone.reduced):
        raise ValueError(
            "a detector that runs in bfloat16 cannot be exported to ONNX; "
            "load it with precision='float32' (--precision float32)"
        )
    if shape.window and not (isinstance(shape.window[0], int) and 0 <= shape.window[0] < 65535):
        raise ValueError(
            "a model for signed, 32-bit or floating-point pixels cannot be exported to ONNX; "
            "fit one to uint8 or uint16 images"
        )
    if backbone and 4 * sum(x.numel() for x in backbone.network.parameters()) > MOST_BYTES:
        raise ValueError(f"{_named(model)} cannot be exported: one ONNX file holds at most 2 GB")


def _named(model: Model) -> str:
    vae, backbone = model.networks.vae, model.networks.backbone
    parts = [] if vae is None else [f"the network {type(vae).__name__}"]
    parts += [f"the backbone {backbone.origin.source}"] if backbone else []
    return f"the model with {' and '.join(parts) or ', '.join(model.joint.names)}"


def _check(content: bytes, model: Model, graph: DetectionGraph, rule: Rule, order: str) -> None:
    """Tracing can fix a size without saying so, so the trial images have several."""
    import onnxruntime

    options, backbone = onnxruntime.SessionOptions(), model.networks.backbone
    options.intra_op_num_threads, options.log_severity_level = thread_count(), 4
    spread, session = float(graph.calibration.of(graph.method).std(dtype=np.float64)), None
    for images in _trial_images(model.preprocessing, graph.trial_sizes()):
        # The file has the rounded weights of an int8 backbone, but does not round activations.
        with references_only() if backbone and backbone.int8 else nullcontext():
            measured = measure(model, Input(images, order), graph.method, explain=True)
        expected = Detections.of(model, measured, graph.method, rule)
        try:
            session = session or onnxruntime.InferenceSession(
                content, options, providers=["CPUExecutionProvider"]
            )
            fault = _difference(expected, session.run(None, {"images": images}), spread)
        except Exception as error:  # its errors share no other base
            fault = str(error)[:300]
        if fault:
            raise ValueError(
                f"{_named(model)} cannot be exported: in ONNX Runtime, for images of shape "
                f"{list(images.shape)}, {fault}"
            )


def _difference(expected: Detections, outputs: Any, spread: float) -> str | None:
    scores, _, is_ood, maps, _ = outputs
    allowed = SPREAD_SHARE * spread + ROUNDING * np.abs(expected.scores)
    if not (np.abs(scores - expected.scores) <= allowed).all():
        return f"the scores are {scores} and not {expected.scores}"
    if ((is_ood != expected.is_ood) & (np.abs(scores - expected.threshold) > allowed)).any():
        return "the verdicts differ"
    wanted = np.stack(list(expected.maps))
    if not np.abs(maps - wanted).mean() <= MAP_SHARE * np.abs(wanted).max():
        return "the maps differ"
    return None


def _trial_images(shape: Preprocessing, sizes: list[Size]) -> Iterator[Array]:
    """Waves with some noise, since a model keeps no image. Batches and channels vary as well."""
    random = np.random.default_rng(0)
    low, high = shape.window or (0, 255)
    for index, size in enumerate(sizes):
        count, channels = (
            3 if index == 1 else 1,
            4 - shape.channels if index == 2 else shape.channels,
        )
        rows, columns = np.ogrid[: size[0], : size[1]]
        down, across = random.uniform(2, 12, (2, count, channels, 1, 1))
        waves = np.sin(down * rows / size[0]) * np.cos(across * columns / size[1])
        shares = (0.5 + 0.3 * waves + random.normal(0, 0.02, waves.shape)).transpose(0, 2, 3, 1)
        levels = low + shares.clip(0, 1) * (min(high, 65535) - low)
        yield levels.astype(np.uint16 if shape.window else np.uint8, order="C")
