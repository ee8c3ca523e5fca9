"""What a model file holds, in words. No network is built, so no backbone is needed."""

from typing import Any

from ..calibration.tuning import Tuning
from ..evidence import kinds  # noqa: F401, for their types
from ..models.component import TYPES
from ..runtime.files import StrPath
from .format_1 import migrate
from .networks import from_json
from .tensor_file import read_tensors, under


def contents(path: StrPath) -> dict[str, str]:
    """Facts by their titles. The file's checksum is verified."""
    tensors, settings = read_tensors(path, "model")
    try:
        if settings["format_version"] == 1:
            tensors, settings = migrate(tensors, settings)
        joint, paper, summary = settings["joint"]["config"], settings["paper"], settings["summary"]
        types = [kind["type"] for kind in joint["kinds"]["components"]]
        count = len(tensors["calibration.joint"]) if settings["calibration"] else 0
        facts = {
            "Format": str(settings["format_version"]),
            "Images": _images(settings["preprocessing"]),
            "Channel order": settings["channel_order"],
            "Region": joint["framing"]["config"]["region"] and "a mask",
            "Fitted to": f"{summary['images']:,} images"
            + f", and {summary['added']:,} added" * bool(summary["added"]),
            "Evidence": ", ".join(getattr(TYPES.get(name), "name", name) for name in types),
            "Methods": ", ".join(["joint", *(paper["methods"] if paper else ())]),
            "VAE": settings["vae"] and _vae(settings["vae"], settings["size"]),
            "Prior": paper and paper["prior"] and f"fitted to {paper['prior']['target']}",
            "Backbone": _backbone(settings["backbone"], bundled=bool(under(tensors, "backbone"))),
            "Precision": settings["precision"],
            "Smallest alpha": f"1/{count + 1} = {1 / (count + 1):.3g}" if count else "uncalibrated",
            "Tuned threshold": summary["tuning"]
            and f"{from_json(Tuning, summary['tuning']).threshold:.6g}",
        }
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: {type(error).__name__}: {error}") from error
    return {title: fact for title, fact in facts.items() if fact}


def _images(shape: dict[str, Any]) -> str:
    parts = [
        f"{shape['height']} high and {shape['width']} wide",
        "grey" if shape["channels"] == 1 else "colour",
        "window {:g} to {:g}".format(*shape["window"]) if shape["window"] else "8-bit",
    ]
    return ", ".join(parts) + "; each keeps its aspect ratio" * bool(shape["areas"])


def _vae(entry: dict[str, Any], size: list[int]) -> str:
    seen = f"on {size[0]}x{size[1]} thumbnails"
    if not (config := entry["config"]):
        return f"your own {entry['type']}, {seen}"
    widths = " ".join(map(str, config["widths"]))
    return f"widths {widths}, {config['latent']} latents, {config['likelihood']} pixels, {seen}"


def _backbone(origin: dict[str, Any] | None, *, bundled: bool) -> str:
    if not origin:
        return "none"
    source, revision = origin["source"], origin["revision"]
    name = f"{source}@{revision}" if revision else f"the folder {source}, from the model's folder"
    return f"{name}; its weights are {'' if bundled else 'not '}in the file"
