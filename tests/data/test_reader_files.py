"""Image files and folders."""

import struct
import threading
import zlib

import numpy as np
import pytest
from PIL import Image

from avoid_ext.data import Preprocessing, read_batches, read_images, read_training
from avoid_ext.data.readers import stills

RANDOM = np.random.default_rng(1)
COLOUR = RANDOM.integers(0, 256, (20, 24, 3), dtype=np.uint8)
DEEP = RANDOM.integers(291, 695, (20, 24), dtype=np.uint16)
NATIVE = Preprocessing(3, 20, 24)
WINDOWED = Preprocessing(1, 20, 24, (250, 761))
DEEP_WINDOWED = (DEEP - 250) // 2


def read_one(source, preprocessing=NATIVE):
    (pixels,) = read_images(source, preprocessing)
    return pixels.permute(1, 2, 0).squeeze(2).numpy()


def write_png16(path, samples, size=None):
    """Pillow cannot write 16-bit PNGs of several channels. `size` overrides the header's."""
    height, width, channels = samples.shape
    header = struct.pack(">IIBB3x", *(size or (width, height)), 16, (0, 4, 2, 6)[channels - 1])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
            for chunk in chunks
        )
    )


def write_tiff16(path, samples, *, planar):
    """An uncompressed 16-bit RGB TIFF in three strips."""
    height, width, _ = samples.shape
    data = (samples.transpose(2, 0, 1) if planar else samples).astype("<u2").tobytes()
    strip = len(data) // 3
    tags = [(256, 1, width), (257, 1, height), (258, 3, 8), (262, 1, 2), (273, 3, 20), (277, 1, 3)]
    tags += [(278, 1, height if planar else height // 3), (279, 3, 32), (284, 1, 1 + planar)]
    arrays = struct.pack("<9I", 16, 16, 16, 44, 44 + strip, 44 + 2 * strip, strip, strip, strip)
    entries = b"".join(struct.pack("<HHII", tag, 4, count, value) for tag, count, value in tags)
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path.write_bytes(b"II*\0" + struct.pack("<I", 44 + len(data)) + arrays + data + directory)


@pytest.mark.parametrize("suffix", ["png", "PNG", "tif", "bmp", "webp", "ppm"])
def test_lossless_formats_equal_the_array(tmp_path, suffix):
    path = tmp_path / f"été 1.{suffix}"
    Image.fromarray(COLOUR).save(path, lossless=True)
    assert np.array_equal(read_one(path), COLOUR)
    small = Preprocessing(1, 9, 11)
    assert np.array_equal(read_one(path, small), read_one(COLOUR, small))


def test_jpeg_is_decoded_in_full_before_resizing(tmp_path):
    Image.fromarray(COLOUR.repeat(8, 0).repeat(8, 1)).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        assert np.array_equal(read_one(tmp_path), read_one(np.asarray(image)))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
def test_modes(tmp_path, mode):
    image = Image.fromarray(COLOUR).convert(mode)
    expected = np.asarray(image.convert("RGB"))
    if "A" in mode:
        image.putalpha(9)
    image.save(tmp_path / "a.tif")
    assert np.array_equal(read_one(tmp_path), expected)
    assert np.array_equal(read_one(image), expected)


@pytest.mark.filterwarnings("error")
def test_transparent_palette_is_read_and_left_alone():
    image = Image.fromarray(COLOUR).quantize(16)
    expected, palette = np.asarray(image.convert("RGB")), image.getpalette("RGBA")
    image.info["transparency"] = bytes(range(16))
    assert np.array_equal(read_one(image), expected)
    assert image.getpalette("RGBA") == palette


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, COLOUR[:, ::-1]), (5, COLOUR.swapaxes(0, 1)), (6, np.rot90(COLOUR))],
)
def test_exif_orientation(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(stored).save(path, exif=exif, lossless=True)
    assert read_training(path).size == (20, 24)
    assert np.array_equal(read_one(path), COLOUR)
    with Image.open(path) as image:
        assert np.array_equal(read_images([image, image], NATIVE)[1].permute(1, 2, 0), COLOUR)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bit_grey(tmp_path, suffix):
    Image.fromarray(DEEP).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_one(tmp_path, WINDOWED), DEEP_WINDOWED)
    with pytest.raises(ValueError, match=r"reach only 694, which .* would see as dark"):
        read_one(tmp_path)
    Image.fromarray(DEEP * 90).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_one(tmp_path, Preprocessing(1, 20, 24)), DEEP * 90 >> 8)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_16_bit_grey_with_alpha_or_as_rgb_keeps_its_contrast(tmp_path, channels):
    samples = np.dstack([DEEP] * channels)
    if channels % 2 == 0:
        samples[..., -1] = 12345
    write_png16(tmp_path / "a.png", samples)
    assert np.array_equal(read_one(tmp_path, WINDOWED), DEEP_WINDOWED)
    assert np.array_equal(read_one(samples, WINDOWED), DEEP_WINDOWED)


def test_16_bit_colour_keeps_its_high_byte_for_a_model_of_release_0_1(tmp_path):
    samples = COLOUR.astype(np.uint16) << 8 | COLOUR[::-1]
    write_png16(tmp_path / "a.png", samples)
    windowed = Preprocessing(3, 20, 24, WINDOWED.window)
    assert np.array_equal(read_one(tmp_path, windowed), COLOUR)
    assert np.array_equal(read_one(samples, windowed), COLOUR)


def test_16_bit_rgb_tiff_is_read_interleaved_and_in_planes(tmp_path):
    samples, preprocessing = np.dstack([DEEP[:18]] * 3), Preprocessing(1, 18, 24, WINDOWED.window)
    write_tiff16(tmp_path / "a.tif", samples, planar=False)
    assert np.array_equal(read_one(tmp_path, preprocessing), DEEP_WINDOWED[:18])
    write_tiff16(tmp_path / "a.tif", samples, planar=True)
    assert np.array_equal(read_one(tmp_path, preprocessing), DEEP_WINDOWED[:18])


def test_folder_order_and_what_is_passed_over(tmp_path):
    kept = [".hidden.png", "a/b/z.png", "a/c.png", "a.png", "no suffix"]
    for name in [*kept, "._a.png", ".ipynb_checkpoints/a.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(COLOUR).save(tmp_path / name, "PNG")
    for name in (".DS_Store", "Thumbs.db", "model.safetensors"):
        (tmp_path / name).write_bytes(b"\0\1\2")
    (tmp_path / "LICENSE").write_text("libre, déjà\n", encoding="utf-8")
    (tmp_path / "notes.txt").write_text("notes", encoding="utf-16")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (batch,) = read_batches(tmp_path, NATIVE)
    assert list(batch.names) == [str(tmp_path / name) for name in kept]


def test_unreadable_files_are_reported_and_the_rest_read(tmp_path):
    image = Image.fromarray(COLOUR)
    image.save(tmp_path / "0.png")
    (tmp_path / "1.png").write_bytes((tmp_path / "0.png").read_bytes()[:500])
    (tmp_path / "2.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    image.save(tmp_path / "3.gif", save_all=True, append_images=[image.rotate(90)])
    (tmp_path / "4.jpg").touch()
    (tmp_path / "5.dcm").write_bytes(bytes(128) + b"DICM")
    (tmp_path / "6.png").symlink_to(tmp_path / "gone")
    image.save(tmp_path / "7.eps")
    image.save(tmp_path / "8.jpg", "MPO", save_all=True, append_images=[image])
    (batch,) = read_batches(tmp_path, NATIVE, strict=False)
    causes = ["truncated", "HEIC", "animated", "empty", "DICOM", "No such file", "PostScript"]
    assert list(batch.errors) == [1, 2, 3, 4, 5, 6, 7]
    assert all(cause in error for cause, error in zip(causes, batch.errors.values(), strict=True))
    assert (len(batch.names), len(batch.pixels)) == (9, 2)
    with pytest.raises(ValueError, match=r"1\.png: .*truncated"):
        read_images(tmp_path, NATIVE)
    with pytest.raises(ValueError, match=r"7 images: .*1\.png.*2\.HEIC.*7\.eps"):
        read_training(tmp_path)


def test_missing_path_and_empty_folder(tmp_path):
    for missing in (tmp_path / "gone.png", [tmp_path / "gone.png"], [tmp_path / "gone"]):
        with pytest.raises(FileNotFoundError, match="gone"):
            read_images(missing, NATIVE)
    (batch,) = read_batches([tmp_path / "gone.png"], NATIVE, strict=False)
    assert batch.pixels.shape == (0, 3, 20, 24)
    assert list(batch.errors) == [0]
    (tmp_path / "notes.txt").write_text("no pictures")
    with pytest.raises(ValueError, match="no images in the folder"):
        read_images(tmp_path, NATIVE)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13300, 100000])
def test_pixel_limit_is_judged_from_the_header(tmp_path, side):
    limit = Image.MAX_IMAGE_PIXELS
    write_png16(tmp_path / "a.png", DEEP[..., None], size=(side, side))
    with pytest.raises(ValueError, match="limit of 175,000,000 pixels"):
        read_images(tmp_path, NATIVE)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_pool_keeps_order_bounds_look_ahead_and_stops(tmp_path, monkeypatch):
    for level in range(60):
        Image.new("L", (8, 8), level).save(tmp_path / f"{level:02}.png")
    decoded_on, decode_file = [], stills.decode

    def recording(*arguments):
        decoded_on.append(threading.current_thread())
        return decode_file(*arguments)

    monkeypatch.setattr(stills, "decode", recording)
    monkeypatch.setattr("avoid_ext.data.loading.thread_count", lambda: 3)
    monkeypatch.setattr("avoid_ext.data.loading.SMALL_FILE", 0)
    batches = read_batches(tmp_path, NATIVE, batch_size=10)
    next(batches)
    batches.close()
    workers = set(decoded_on) - {threading.current_thread()}
    assert len(decoded_on) <= 10 + 12
    assert 1 <= len(workers) <= 3
    assert not any(worker.is_alive() for worker in workers)
    assert read_images(tmp_path, NATIVE)[:, 0, 0, 0].tolist() == list(range(60))
