"""A fitted detector that is copied, sent to another process, or replaced while it scores."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy, deepcopy
from threading import Event

import numpy as np
import pytest
import transformers

from avoid_ext import Detector, example
from avoid_ext.runtime import devices
from tiny_backbones import save_network

ELSEWHERE = """
import pickle, sys
for detector, images, scores in pickle.load(sys.stdin.buffer):
    assert (detector.score_samples(images) == scores).all(), detector
"""


def test_a_detector_with_a_backbone_is_copied_after_it_has_scored(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    folder = save_network(tmp_path / "backbone")
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "mlp_ratio": 1}
    config = transformers.Dinov2Config(**sizes, image_size=48, patch_size=8)
    transformers.Dinov2Model(config).save_pretrained(folder)  # wide enough for int8
    images = np.stack([example.plate(seed)[0][::3, ::3] for seed in range(7)])
    options = {"backbone": folder, "resolution": 48, "tolerance": None, "device": "cpu"}
    Detector(**options).fit(images[:5]).save(tmp_path / "model")
    cases = []
    for precision in ("float32", "bfloat16", "int8"):
        detector = Detector.load(tmp_path / "model", device="cpu", precision=precision)
        scores = detector.score_samples(images[5:])
        for other in (deepcopy(detector), pickle.loads(pickle.dumps(detector)), detector):
            assert (other.score_samples(images[5:]) == scores).all()
            assert other.get_params()["device"] == "cpu"
        cases.append((detector, images[5:], scores))
    subprocess.run([sys.executable, "-c", ELSEWHERE], input=pickle.dumps(cases), check=True)


@contextmanager
def served(answer):
    """Three threads keep asking. Gives the set of their answers, which is whole after the block."""
    answers, stop = set(), Event()

    def serve():
        while not stop.is_set():
            answers.add(answer())
        answers.add(answer())

    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(serve) for _ in range(3)]
        try:
            yield answers
        finally:
            stop.set()
    for thread in threads:
        thread.result()


def answer_of(detector, images):
    found = detector.detect(images)
    return found.scores.tobytes(), found.p_values.tobytes(), found.threshold, *found.reasons


def test_every_answer_is_of_one_model_while_it_changes(detector, clothes, digits):
    live, images = copy(detector), digits[:4]
    whole = [answer_of(live, images)]
    with served(lambda: answer_of(live, images)) as answers:
        whole.append(answer_of(live.update(digits[:2]), images))
        whole.append(answer_of(live.calibrate(clothes[1][:30], refit=False), images))
        whole.append(answer_of(live.tune(digits[50:60]), images))
    assert len(set(whole)) == 4
    assert whole[-1] in answers
    assert answers <= set(whole)


@pytest.fixture
def two_models(detector, digits):
    return detector, copy(detector).update(digits[:2])


def test_a_file_that_is_being_replaced_loads_whole(two_models, digits, tmp_path):
    two_models[0].save(path := tmp_path / "model")
    with served(lambda: answer_of(Detector.load(path, device="cpu"), digits[:2])) as answers:
        for turn in range(1, 6):
            two_models[turn % 2].save(path)
    assert answers <= {answer_of(model, digits[:2]) for model in two_models}


def test_a_loaded_model_does_not_need_its_file(detector, digits, tmp_path):
    detector.save(path := tmp_path / "model")
    loaded = Detector.load(path, device="cpu")
    path.write_bytes(bytes(path.stat().st_size))  # in place, as cp does it
    assert answer_of(loaded, digits[:2]) == answer_of(detector, digits[:2])
