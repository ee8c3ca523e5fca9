"""Archives, lists, patterns, encoded files and batches: every image comes out, with its name."""

import io
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from avoid_ext.data import Input, Preprocessing, read_batches, read_images, read_training
from avoid_ext.data.readers import archives

COLOUR = np.random.default_rng(7).integers(0, 256, (64, 10, 12, 3), dtype=np.uint8)
NCHW = COLOUR.transpose(0, 3, 1, 2)
NATIVE = Preprocessing(3, 10, 12)


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


FILES = {f"{index}.png": png(COLOUR[index]) for index in range(3)}


def write_archive(path, files):
    """In a tar, a string in place of the content makes a hard link."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.LNKTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_an_archive_is_read_in_place_and_only_when_named(tmp_path, name):
    others = {"0.cls": b"7", "__MACOSX/._0.png": b"\0", "1_mask.png": FILES["0.png"]}
    path = write_archive(tmp_path / name, FILES | others)
    with pytest.warns(UserWarning, match="1_mask.png"):
        training = read_training(path)
    assert list(training.names) == [f"{path}/{inner}" for inner in FILES]
    assert np.array_equal(training.pixels, NCHW[:3])
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(ValueError, match="no images in the folder"):
        read_images(tmp_path, NATIVE)


def test_a_hard_link_does_not_end_a_tar(tmp_path):
    path = write_archive(tmp_path / "a.tar", {"0.png": FILES["0.png"], "same.png": "0.png"} | FILES)
    assert np.array_equal(read_images(path, NATIVE), NCHW[[0, 0, 1, 2]])


@pytest.mark.parametrize(("name", "kept"), [("a.zip", 900), ("a.tar", 1100), ("a.tar.gz", 1100)])
def test_a_truncated_archive_is_reported(tmp_path, name, kept):
    path = write_archive(tmp_path / name, FILES)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        read_images(path, NATIVE)


def test_what_an_archive_expands_to_is_limited(tmp_path, monkeypatch):
    path = write_archive(tmp_path / "a.zip", FILES | {"blank.bmp": bytes(1 << 20)})
    monkeypatch.setattr(archives, "MOST_MEMBER_BYTES", 1 << 19)
    (batch,) = read_batches(path, NATIVE, strict=False)
    assert batch.errors == {3: "past the limit of 524,288 bytes in an archive"}
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 0)
    with pytest.raises(ValueError, match="expands more than 200 times"):
        read_images(path, NATIVE)


def test_patterns_lists_and_arrays_of_paths(tmp_path):
    folder = tmp_path / "images"
    folder.mkdir()
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
        write_archive(folder / f"shard{name[0]}.tar", {name: content})
    (folder / "list.txt").write_text("0.png\n\n1.png\r\n2.png\n", "utf-8-sig")
    paths = [str(folder / name) for name in FILES]
    patterns = [f"{folder}/*.png", f"{tmp_path}/**/*", f"{folder}/shard?.tar"]
    for source in (folder, folder / "list.txt", np.array(paths), np.array(paths, "O"), *patterns):
        assert np.array_equal(read_images(source, NATIVE), NCHW[:3])
    with pytest.raises(FileNotFoundError, match="no file matches"):
        read_images(f"{folder}/*.jpg", NATIVE)


@pytest.mark.parametrize(
    "item",
    [
        bytes,
        io.BytesIO,
        lambda content: (content, 7),
        lambda content: {"image": Image.open(io.BytesIO(content)), "label": 7},
        lambda content: {"image": {"bytes": content, "path": None}, "label": 7},
        lambda content: {"__key__": "a", "png": content, "cls": b"7"},
    ],
)
def test_encoded_files_and_dicts(item):
    assert np.array_equal(read_training(map(item, FILES.values())).pixels, NCHW[:3])
    assert np.array_equal(read_images([item(FILES["0.png"])], NATIVE), NCHW[:1])


def test_bgr_concerns_arrays_alone():
    bgr = COLOUR[:3, ..., ::-1]
    for source in (bgr, list(bgr), list(FILES.values()), map(Image.fromarray, COLOUR[:3])):
        assert np.array_equal(read_images(Input(source, "bgr"), NATIVE), NCHW[:3])


def test_nested_lists_and_batches_lose_no_image():
    for source in ([list(COLOUR[:32]), list(COLOUR[32:])], np.split(COLOUR, 16)):
        assert np.array_equal(read_images(source, NATIVE), NCHW)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.split(COLOUR[..., 0], 16), "could be a batch"),
        ([list(COLOUR[:2]), list(COLOUR[2:4])], "could be a batch"),
        (np.resize(COLOUR, (7, 3072)), "looks like 7 flattened images"),
        (np.random.default_rng(0).random((500, 784)), "looks like 500 flattened images"),
    ],
)
def test_what_might_be_more_images_than_it_seems_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        read_images(source, NATIVE)
