"""Data sets, loaders, iterators, and torchvision's data sets by name."""

import random
import struct

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from avoid_ext.data import Preprocessing, named_or_path, read_batches, read_images, read_training

GREY = np.random.default_rng(3).integers(0, 256, (7, 10, 12), dtype=np.uint8)
NATIVE = Preprocessing(1, 10, 12)
PAIRS = TensorDataset(torch.tensor(GREY), torch.arange(7))
PIL_PAIRS = [(Image.fromarray(image), 0) for image in GREY]


def unzip(batch):
    return tuple(zip(*batch, strict=True))


def through_one_buffer():
    buffer = np.empty_like(GREY[0])
    for image in GREY:
        buffer[:] = image
        yield buffer


class Stream(IterableDataset):
    def __init__(self):
        self.items = iter(PAIRS[index] for index in range(7))

    def __iter__(self):
        return self.items


class Noisy(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.rand(10, 12) * random.random() * np.random.rand()


SOURCES = {
    "dataset": lambda: PAIRS,
    "loader": lambda: DataLoader(PAIRS, batch_size=3),
    "loader without labels": lambda: DataLoader(torch.tensor(GREY)[:, None] / 255, batch_size=4),
    "loader with masks": lambda: DataLoader(TensorDataset(*[torch.tensor(GREY)] * 2), batch_size=2),
    "loader without batches": lambda: DataLoader(PAIRS, batch_size=None),
    "loader of lists": lambda: DataLoader(PIL_PAIRS, batch_size=2, collate_fn=list),
    "loader of unzipped lists": lambda: DataLoader(PIL_PAIRS, batch_size=2, collate_fn=unzip),
    "one-shot dataset": Stream,
    "one-shot loader": lambda: DataLoader(Stream(), batch_size=3),
    "reused buffer": through_one_buffer,
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_the_same_pixels(name):
    assert np.array_equal(read_images(SOURCES[name](), NATIVE)[:, 0], GREY)
    for size in (None, 8):
        training, expected = read_training(SOURCES[name](), size), read_training(GREY, size)
        assert np.array_equal(training.pixels, expected.pixels)
        assert list(training.names) == list("0123456")


def test_shuffling_loader_gives_each_image_once():
    pixels = read_training(DataLoader(PAIRS, batch_size=2, shuffle=True)).pixels
    assert sorted(image.tobytes() for image in pixels) == sorted(image.tobytes() for image in GREY)


def test_loader_whose_labels_look_like_images_is_refused():
    loader = DataLoader([(image, image) for image in GREY], batch_size=2, collate_fn=unzip)
    with pytest.raises(ValueError, match="cannot tell images from labels"):
        read_images(loader, NATIVE)


@pytest.mark.parametrize("source", [Noisy(), DataLoader(Noisy(), shuffle=True)])
def test_random_state_is_kept_but_images_still_vary(source):
    def seed():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)

    def draw():
        return random.random(), np.random.rand(), torch.rand(1).item()

    seed()
    expected = [draw() for _ in range(5)]
    seed()
    read_training(source)
    seen = [(batch, draw()) for batch in read_batches(source, NATIVE, batch_size=1)]
    assert [drawn for _, drawn in seen] + [draw()] == expected
    assert len({batch.pixels.numpy().tobytes() for batch, _ in seen}) == 4


def test_failing_item_gets_an_error_and_the_rest_are_read():
    class Damaged(Noisy):
        def __getitem__(self, index):
            if index == 1:
                raise OSError("bad\nsector")
            return GREY[index]

    (batch,) = read_batches(Damaged(), NATIVE, strict=False)
    assert (list(batch.names), batch.errors) == (list("0123"), {1: "bad sector"})
    assert np.array_equal(batch.pixels[:, 0], GREY[[0, 2, 3]])


def test_endless_stream_is_read_only_as_far_as_asked():
    produced = []

    def endless():
        while True:
            produced.append(None)
            yield GREY[0]

    next(read_batches(endless(), NATIVE, batch_size=5))
    assert len(produced) == 5


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache folder that already holds a tiny MNIST, so that nothing is downloaded."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    raw = tmp_path / "hub" / "datasets" / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for split, images in (("train", GREY[:5]), ("t10k", GREY[5:])):
        header = struct.pack(">4I", 0x803, *images.shape)
        (raw / f"{split}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        labels = struct.pack(">2I", 0x801, len(images)) + bytes(len(images))
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(labels)
    return tmp_path


@pytest.mark.parametrize(
    ("text", "train", "expected"),
    [("MNIST", True, GREY[:5]), ("mnist", False, GREY[5:]), ("MNIST:test", True, GREY[5:])],
)
def test_data_set_by_name(cache, text, train, expected):
    assert np.array_equal(read_images(named_or_path(text, train=train), NATIVE)[:, 0], expected)


def test_existing_path_wins_over_a_name(cache):
    (cache / "MNIST").mkdir()
    assert named_or_path("MNIST", train=True) == "MNIST"


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("photos/normal", FileNotFoundError, "no such file or folder: photos/normal"),
        ("photos", FileNotFoundError, "or torchvision data set: photos"),
        ("MNIST:val", ValueError, "train and test, not val"),
        ("SVHN:val", ValueError, "cannot load the data set SVHN:val.*Valid values"),
        ("ImageNet", ValueError, "cannot download ImageNet"),
    ],
)
def test_bad_names(cache, text, error, message):
    with pytest.raises(error, match=message):
        named_or_path(text, train=True)
