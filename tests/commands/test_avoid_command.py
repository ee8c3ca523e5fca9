import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint
from inspect import signature
from pathlib import Path
from unittest.mock import ANY, Mock

import pytest

from avoid_ext import Detector
from avoid_ext.calibration.thresholds import Rule
from avoid_ext.cli import info, main
from avoid_kernels import library

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["", *main.COMMANDS])
def test_help_starts_with_an_example_and_does_not_wait_for_torch(name):
    module = f"avoid_ext.{name}".rstrip(".")
    arguments = [sys.executable, "-X", "importtime", "-m", module, "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert result.stdout.startswith(f"Example:\n  {f'python -m {module}' if name else 'avoid'} ")
    assert not re.search("torch|numpy", result.stderr)


def test_the_console_script(command, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", {"avoid_ext": "1.2.3"}.get)
    script = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["avoid"]
    assert EntryPoint("avoid", script, "console_scripts").load() is main.run
    assert command("--version") == (0, "avoid_ext 1.2.3\n", "")
    assert command("score", "-h")[1].startswith("Example:\n  avoid score ")
    status, _, err = command("scroe")
    assert status == 2
    assert re.fullmatch("error: .*scroe.*score.*\n", err)


def test_every_option_of_the_detector_is_a_flag(command):
    flags = set(re.findall(r"--([\w-]+)", command("train", "--help")[1]))
    assert {name.replace("_", "-") for name in signature(Detector).parameters} - flags == {"vae"}


def test_a_command_runs_on_the_packages_threads(command, monkeypatch):
    monkeypatch.setattr(info, "main", lambda _: 10 * (library.pool_threads() > 0))
    assert command("info")[0] == 10


def facts_of(command, path):
    status, out, err = command("info", path)
    assert status == 0, err
    return {line[:20].strip(): line[20:] for line in out.splitlines()}


def test_info_says_what_a_model_holds(command, detector, model_file):
    facts = facts_of(command, model_file)
    assert facts["Images"] == "28 high and 28 wide, grey, 8-bit"
    assert facts["Evidence"].split(", ") == list(detector.detect([]).evidence)
    assert facts["Smallest alpha"].startswith(f"1/{len(detector.calibration) + 1} = ")
    assert (facts["Format"], facts["Backbone"], facts["Precision"]) == ("2", "none", "float32")


def test_info_needs_no_backbone(command, tmp_path):
    path = shutil.copy(ROOT / "tests/formats/1/backed-by-transformer.safetensors", tmp_path)
    facts = facts_of(command, path)
    assert facts["Format"] == "1"
    assert re.fullmatch(".*backed-by-transformer.* not in the file", facts["Backbone"])


def test_info_prints_the_benchmark(command, monkeypatch):
    stub = Mock(benchmark=lambda device: f"timed on {device.type}")
    monkeypatch.setitem(sys.modules, "avoid_ext.cli.benchmark", stub)
    assert command("info", "--benchmark", "--device", "cpu") == (0, "timed on cpu\n", "")


@pytest.mark.parametrize(
    ("flags", "method", "rule", "order"),
    [
        ("", "joint", Rule(alpha=0.05), "rgb"),
        ("--threshold -9 --method elbo --channel-order bgr", "elbo", Rule(threshold=-9), "bgr"),
    ],
)
def test_export_settles_the_rule(
    command, model_file, tmp_path, monkeypatch, flags, method, rule, order
):
    monkeypatch.setitem(sys.modules, "avoid_ext.formats.onnx_file", stub := Mock())
    assert command("export", model_file, "-o", tmp_path / "m.onnx", *flags.split())[0] == 0
    wanted = {"method": method, "rule": rule, "channel_order": order}
    stub.export_model.assert_called_once_with(ANY, tmp_path / "m.onnx", **wanted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export {model}", "required: -o"),
        ("export {model} -o {model}", "uses that file already"),
        ("export {model} -o m.onnx --alpha 0.0001", "at least 9999 calibration images"),
        ("export {model} -o m.onnx --alpha 0.1 --threshold 0", "give one of"),
        ("info {model} --benchmark", "takes no MODEL"),
        ("info nowhere", "No such file"),
        (f"info {__file__}", "not an avoid_ext model"),
    ],
)
def test_mistakes_are_named(command, model_file, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, _, err = command(*(word.format(model=model_file) for word in arguments.split()))
    assert status == 2
    assert re.fullmatch(f"error: .*{message}.*\n", err)
    assert not list(tmp_path.iterdir())
