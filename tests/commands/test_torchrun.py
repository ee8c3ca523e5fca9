"""Two gloo processes on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from avoid_ext import Detector
from avoid_ext.data import Preprocessing, Shard, read_batches
from avoid_ext.report.metrics import measure
from avoid_ext.runtime import process_group

ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, timeout=300)


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return python("-m", "torch.distributed.run", *launch, *arguments)


def test_score_writes_the_csv_of_a_single_process(model_file, clothes, save_images, tmp_path):
    folder = save_images(tmp_path / "new", clothes[1][:300])
    (folder / "0270.png").write_bytes(b"torn")
    np.save(folder / "0100.npy", clothes[1][300:700])
    arguments = ["-m", "avoid_ext.score", model_file, folder, "--device", "cpu", "-o"]
    alone, shared = python(*arguments, tmp_path / "one"), torchrun(*arguments, tmp_path / "two")
    assert (alone.returncode, shared.returncode) == (1, 1)
    assert (tmp_path / "two").read_text().count("\n") == 701
    assert (tmp_path / "two").read_bytes() == (tmp_path / "one").read_bytes()
    assert shared.stdout == alone.stdout


def test_score_notices_ranks_with_different_files(model_file, clothes, save_images, tmp_path):
    for rank in range(2):
        save_images(tmp_path / str(rank) / "new", clothes[1][: 3 + rank])
    score = f"cd {tmp_path}/$RANK && {sys.executable} -m avoid_ext.score {model_file} new"
    done = torchrun("--no-python", "sh", "-c", f"{score} --device cpu")
    assert done.returncode
    assert "found different files in new" in done.stderr


def test_train_saves_one_model(clothes, digits, tmp_path):
    np.save(tmp_path / "clothes.npy", clothes[0][:500])
    flags = ["-o", tmp_path / "model", "--epochs", "3", "--device", "cpu"]
    done = torchrun("-m", "avoid_ext.train", tmp_path / "clothes.npy", *flags)
    assert (done.returncode, done.stdout.count("Saved to")) == (0, 1), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clothes.npy", "model"]
    detector = Detector.load(tmp_path / "model", device="cpu")
    assert detector.summary.epochs == 3
    assert measure(detector.score_samples(clothes[1]), detector.score_samples(digits)).auroc > 95


def test_ranks_split_each_epoch_and_agree_on_when_to_stop(tmp_path):
    done = torchrun(Path(__file__).with_name("disagreeing_ranks.py"), tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (torch.load(tmp_path / str(rank)) for rank in range(2))
    assert first["steps"] == second["steps"] == {"clock": 10, "stall": 160}
    assert sorted(first["seen"] + second["seen"]) == list(range(301))
    assert first["weight"] == second["weight"] < 0


def test_ranks_share_the_passes_and_fit_the_model_of_one():
    done = torchrun(Path(__file__).with_name("sharing_ranks.py"))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("processes", "asked", "wanted"),
    [(2, None, (1, True)), (4, "cuda", (1, False)), (2, "cuda:0", (None, False))],
)
def test_processes_take_the_gpus_in_turn(monkeypatch, processes, asked, wanted):
    monkeypatch.setenv("LOCAL_RANK", str(processes - 1))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", (taken := [None]).append)
    monkeypatch.setattr(process_group, "choose_device", lambda name: torch.device(name or "cuda"))
    _, own_gpus = process_group.local_device(asked)
    assert (taken[-1], own_gpus) == wanted


@pytest.mark.parametrize("shards", [2, 3, 7])
def test_shards_are_the_batches_in_turn(clothes, shards):
    shape, images = Preprocessing(1, 28, 28), clothes[1][:23]
    for source in (images, [images[:2], *images[2:7], images[7:]], images.float() / 255):
        whole = list(read_batches(source, shape, batch_size=4))
        for own in range(shards):
            shard = read_batches(source, shape, batch_size=4, shard=Shard(own, shards))
            for found, want in zip(shard, whole[own::shards], strict=True):
                assert list(found.names) == list(want.names)
                assert torch.equal(found.pixels, want.pixels)


def test_distributed_needs_a_process_group(clothes):
    with pytest.raises(ValueError, match="init_process_group"):
        Detector().fit(clothes[0], distributed=True)
