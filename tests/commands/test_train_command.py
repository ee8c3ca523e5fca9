import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from avoid_ext import Detector

TRAIN = [sys.executable, "-m", "avoid_ext.train"]
SMALL = ["--size", "8", "--device", "cpu"]


@pytest.fixture
def data(clothes, tmp_path):
    np.save(tmp_path / "clothes.npy", clothes[0][:300])
    return tmp_path / "clothes.npy"


def test_flags_reach_the_model(command, clothes, save_images, tmp_path):
    for part in range(12):
        save_images(tmp_path / "normal" / f"café {part}", clothes[0][10 * part :][:10])
    model = tmp_path / "model"
    flags = ["--size", "8x12", "--epochs", "1", "--n-id", "3", "--seed", "7", "--groups", "folders"]
    status, out, _ = command("train", tmp_path / "normal", "-o", model, *flags)
    detector = Detector.load(model)
    assert status == 0
    assert (detector.size, detector.n_id, detector.seed) == ((8, 12), 3, 7)
    assert (detector.summary.calibration, detector.calibration.groups) == (30, 3)
    assert "Fitted to 120 images" in out
    assert "café" in out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "normal"]


def test_groups_from_a_file_as_a_spreadsheet_saves_it(command, data, tmp_path):
    labels = "".join(f"patient {index // 10}\r\n" for index in range(300))
    (tmp_path / "groups.csv").write_bytes(labels.encode("utf-8-sig"))
    flags = ["--epochs", "1", "--groups", tmp_path / "groups.csv"]
    assert command("train", data, "-o", tmp_path / "model", *SMALL, *flags)[0] == 0
    calibration = Detector.load(tmp_path / "model").calibration
    assert len(calibration) / calibration.groups == pytest.approx(10, abs=0.5)


def test_faults_are_found_before_training(
    command, data, clothes, save_images, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "avoid_ext.training.vae_stage.train_vae", lambda *_, **__: pytest.fail("trained")
    )
    folder = save_images(tmp_path / "normal", clothes[0][:120])
    (folder / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    (folder / "torn.png").write_bytes((folder / "0000.png").read_bytes()[:90])
    model = tmp_path / "model"
    for arguments, words in [
        ((folder, "-o", model), ["phone.HEIC", "torn.png"]),
        ((data, "-o", tmp_path / "no" / "model"), ["cannot write"]),
        ((data, "-o", data), ["uses that file already"]),
        ((data, "-o", model, "--resume"), ["no", "to resume from"]),
        ((data, "-o", model, "--size", "big"), ["such as 64"]),
        ((data, "-o", model, "--minutes", "-1"), ["above zero"]),
    ]:
        status, _, err = command("train", *arguments)
        assert (status, err.count("\n")) == (2, 1)
        assert all(word in err for word in words)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_resumes_to_the_same_model(command, data, tmp_path, stop):
    model, checkpoint = tmp_path / "model", tmp_path / "model.checkpoint"
    model.write_text("the old model")
    arguments = [data, "-o", model, *SMALL, "--epochs", "25"]
    with subprocess.Popen(
        [*TRAIN, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    ) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(0.1)
        process.send_signal(stop)
        err = process.stderr.read()
    assert model.read_text() == "the old model"
    if stop != signal.SIGKILL:
        assert process.returncode == 130
        assert err.endswith("interrupted; repeat the command with --resume to continue\n")

    assert "add --resume" in command("train", *arguments)[2]
    assert "other seed" in command("train", *arguments, "--resume", "--seed", "1")[2]
    assert command("train", *arguments, "--resume")[0] == 0
    assert not checkpoint.exists()
    whole = Detector(size=8, device="cpu").fit(data, epochs=25)
    assert (
        Detector.load(model, device="cpu").score_samples(data) == whole.score_samples(data)
    ).all()


@pytest.mark.parametrize("kilobytes", [4, 400])
def test_a_full_disk_spares_the_old_model(data, tmp_path, kilobytes):
    """On a small file system of its own, which is full from the start or fills during the run."""
    disk = tmp_path / "disk"
    disk.mkdir()
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size={kilobytes}k none disk"
    trial = shutil.which("unshare") and subprocess.run([*isolated, mount], cwd=tmp_path)
    if not trial or trial.returncode:
        pytest.skip("cannot mount a private tmpfs here")
    script = f'{mount} && echo old > disk/model && "$@"; echo $?; cat disk/model; ls -A disk'
    arguments = [*TRAIN, data, "-o", "disk/model", *SMALL, "--epochs", "1"]
    result = subprocess.run(
        [*isolated, script, "sh", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout.split() == ["2", "old", "model"]
    assert result.stderr.count("\n") == 1
    assert "No space left on device" in result.stderr
