""".npy, .npz and IDX files."""

import gzip
import struct
import tracemalloc

import numpy as np
import pytest

from avoid_ext.data import Preprocessing, layout, read_batches, read_images, read_training

GREY = np.random.default_rng(2).integers(0, 256, (7, 10, 12), dtype=np.uint8)
NATIVE = Preprocessing(1, 10, 12)
IDX = b"\0\0\x08\x03" + struct.pack(">3I", *GREY.shape) + GREY.tobytes()

WRITERS = {
    "a.npy": lambda path: np.save(path, GREY),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(GREY)),
    "float.npy": lambda path: np.save(path, GREY / 255),
    "named.npz": lambda path: np.savez_compressed(path, masks=GREY * 0, images=GREY),
    "unnamed.npz": lambda path: np.savez(path, y=np.arange(7), x=np.asfortranarray(GREY)),
    "images-idx3-ubyte": lambda path: path.write_bytes(IDX),
    "images-idx3-ubyte.gz": lambda path: path.write_bytes(gzip.compress(IDX)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_pixels_and_names_across_slabs_and_batches(tmp_path, monkeypatch, name):
    monkeypatch.setattr(layout, "SLAB_VALUES", 2 * 10 * 12)
    path = tmp_path / name
    WRITERS[name](path)
    names = [f"{path}[{index}]" for index in range(7)]
    batches = list(read_batches(path, NATIVE, batch_size=3))
    assert [list(batch.names) for batch in batches] == [names[:3], names[3:6], names[6:]]
    assert np.array_equal(np.concatenate([batch.pixels[:, 0] for batch in batches]), GREY)
    training = read_training(path)
    assert list(training.names) == names
    assert np.array_equal(training.pixels[:, 0], GREY)


def test_folder_of_one_array_an_image(tmp_path):
    np.save(tmp_path / "a.npy", GREY[:3])
    np.save(tmp_path / "b.npy", GREY[:3].transpose(1, 2, 0))
    np.save(tmp_path / "labels.npy", np.arange(2))
    (batch,) = read_batches(tmp_path, Preprocessing(3, 10, 12), strict=False)
    assert np.array_equal(batch.pixels, [GREY[:3], GREY[:3]])
    assert not batch.errors
    with pytest.raises(ValueError, match=r"shape \(2,\) is not images"):
        read_images(tmp_path / "labels.npy", NATIVE)


def test_empty_array_file(tmp_path):
    np.save(tmp_path / "a.npy", GREY[:0])
    assert len(read_images(tmp_path / "a.npy", NATIVE)) == 0
    with pytest.raises(ValueError, match="there are no images"):
        read_training(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda path: np.save(path, np.array([{}])), "pickled"),
        ("a.npz", lambda path: np.savez(path, images=np.array([{}])), "pickled"),
        ("a.npz", lambda path: np.savez(path, x=GREY, y=GREY), r"\['x', 'y'\]"),
        ("a.npz", lambda path: path.write_bytes(b"PK broken"), "not a zip file"),
        ("a.npy", lambda path: path.write_bytes(b"text"), "not a .npy"),
        ("a.idx", lambda path: path.write_bytes(IDX[:-1]), "truncated"),
        ("a.gz", lambda path: path.write_bytes(gzip.compress(IDX)[:-30]), "ended before"),
        ("a.gz", lambda path: path.write_bytes(gzip.compress(IDX)[:-8] + bytes(8)), "CRC"),
        ("labels", lambda path: path.write_bytes(b"\0\0\x08\x01\0\0\0\1\7"), "not images"),
    ],
)
def test_bad_files_name_themselves_and_the_cause(tmp_path, name, write, message):
    write(tmp_path / name)
    for read in (read_training, lambda path: read_images(path, NATIVE)):
        with pytest.raises(ValueError, match=f"{name}: .*{message}"):
            read(tmp_path / name)


def test_memory_does_not_follow_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "SLAB_VALUES", 1 << 18)
    images = np.zeros((20_000, 32, 32), np.uint8)
    np.savez_compressed(tmp_path / "a.npz", images=images)
    np.save(tmp_path / "a.npy", images)
    tracemalloc.start()
    try:
        batches = read_batches(tmp_path / "a.npz", Preprocessing(1, 32, 32))
        assert sum(len(batch.pixels) for batch in batches) == 20_000
        assert read_training(tmp_path / "a.npz", 8).pixels.shape == (20_000, 1, 8, 8)
        assert read_training(tmp_path / "a.npy").pixels.shape == (20_000, 1, 32, 32)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < images.nbytes / 4
