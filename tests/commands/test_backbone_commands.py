import shutil

import numpy as np

from tiny_backbones import save_network


def test_every_command_takes_a_backbone(command, clothes, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, images in {
        "train": clothes[0][:150],
        "new": clothes[1][:30],
        "odd": digits[:30],
    }.items():
        np.save(name, images)
    save_network(tmp_path / "network")
    flags = ["--size", "8", "--epochs", "1", "--backbone", "network"]
    assert command("train", "train.npy", "-o", "model", *flags)[0] == 0

    shutil.move("network", "moved")
    status, _, err = command("score", "model", "new.npy")
    assert (status, err.count("\n"), "--backbone" in err) == (2, 1, True)
    moved = ["--backbone", "moved", "--report", "report.html"]
    status, out, _ = command("score", "model", "new.npy", *moved)
    assert (status, out.count("\n")) == (0, 31)
    status, out, _ = command(
        "evaluate", "--model", "model", "--id", "new.npy", "--ood", "odd.npy", *moved
    )
    assert (status, out.count("odd.npy")) == (0, 6)
