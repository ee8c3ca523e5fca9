"""Still images as cameras and scanners write them, and what lies beside them in a folder."""

import gzip
import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from avoid_ext.data import Preprocessing, layout, read_images, read_training, read_whole, records
from avoid_ext.data.readers import stills

COLOUR = np.random.default_rng(6).integers(0, 256, (20, 24, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]
NATIVE = Preprocessing(3, 20, 24)


def read_one(source):
    (pixels,) = read_images(source, NATIVE)
    return pixels.permute(1, 2, 0).numpy()


def encoded(kind, pixels=COLOUR, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_damaged_exif_is_passed_over(kind):
    damaged = encoded(kind, exif=b"Exif\0\0not a TIFF header")
    assert np.array_equal(read_one(damaged), read_one(encoded(kind)))


def test_a_faulty_colour_profile_is_passed_over():
    damaged = bytearray(encoded("PNG", icc_profile=bytes(200)))
    damaged[damaged.index(b"IDAT") - 5] ^= 1  # the profile's checksum
    for content in (damaged, encoded("PNG", icc_profile=bytes(3 << 20))):
        assert np.array_equal(read_one(content), COLOUR)


def test_a_jpeg_may_lack_its_end_marker_but_no_pixels():
    whole = encoded("JPEG", quality=95)
    assert np.array_equal(read_one(whole[:-2]), read_one(whole))
    with pytest.raises(ValueError, match="truncated"):
        read_one(whole[:-200])


def test_only_a_jpeg_too_large_to_decode_whole_is_reduced(monkeypatch):
    large = np.asarray(Image.fromarray(COLOUR).resize((960, 800), Image.Resampling.BICUBIC))
    content = encoded("JPEG", large, quality=95)
    new = read_training(COLOUR).preprocessing
    whole = read_images(np.asarray(Image.open(io.BytesIO(content))), new)
    assert np.array_equal(read_images(content, new), whole)

    monkeypatch.setattr(records, "MAX_PIXELS", 500_000)
    monkeypatch.setattr(layout.check_pixel_count, "__defaults__", (500_000,))
    reduced = read_whole(content, new)
    assert list(reduced.sizes) == [(800, 960)]
    assert (reduced.pixels.float() - whole).abs().mean() < 1
    with pytest.raises(ValueError, match="past the limit"):
        read_images(content, NATIVE)


def test_heic_is_read_or_names_its_extra(monkeypatch):
    heif = pillow_heif.from_bytes("RGB", (24, 20), COLOUR.tobytes())
    heif.save(file := io.BytesIO(), quality=-1, chroma=444)
    assert np.abs(read_one(file) - COLOUR.astype(int)).max() <= 2
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.raises(ValueError, match=r"HEIC needs an extra: .*\[heif\]"):
        read_one(file)


def test_a_tiffs_thumbnail_is_no_frame(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(COLOUR[::4, ::4], subfiletype=1)
        file.write(COLOUR, compression="lzw")
    assert np.array_equal(read_one(tmp_path), COLOUR)


@pytest.mark.parametrize("scale", [1, 257])
def test_a_tiffs_palette_of_8_or_16_bits(tmp_path, scale):
    colours = np.tile(np.arange(256, dtype=np.uint16)[::-1] * scale, (3, 1))
    tifffile.imwrite(tmp_path / "a.tif", GREY, colormap=colours, photometric="palette")
    assert np.array_equal(read_one(tmp_path)[..., 0], ~GREY)


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (COLOUR[..., :2], {"photometric": "minisblack", "planarconfig": "contig"}, "2 bands"),
        (COLOUR, {"extratags": [(50706, "B", 4, (1, 4, 0, 0))]}, "camera raw"),
    ],
)
def test_a_tiff_that_would_be_misread_is_refused(tmp_path, pixels, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    with pytest.raises(ValueError, match=cause):
        read_one(tmp_path)


def test_a_very_long_strip_is_refused_from_its_header():
    content = bytearray(encoded("PNG"))
    content[16:24] = struct.pack(">II", 1, 45_000_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ValueError, match="1 x 45000000 pixels is past the limit"):
        read_one(content)


@pytest.mark.parametrize("pixels", [COLOUR, GREY.astype(np.uint16)], ids=["8 bits", "16 bits"])
def test_a_png_is_decoded_once_in_a_fit(tmp_path, monkeypatch, pixels):
    (tmp_path / "a.png").write_bytes(encoded("PNG", pixels))
    calls, png = [], stills._png
    monkeypatch.setattr(stills, "_png", lambda stream: calls.append(1) or png(stream))
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_end", lambda _: calls.append(2))
    read_training(tmp_path)
    assert calls == ([1, 2] if pixels is COLOUR else [1])


def test_labels_thumbnails_and_masks_are_left_out(tmp_path):
    for name in ("a.png", "a_mask.png", "masks/a.png", "@eaDir/a.png/thumb.jpg", "face_mask.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(encoded("PNG"))
    (tmp_path / "labels.csv.gz").write_bytes(gzip.compress(b"a,1"))
    np.save(tmp_path / "labels.npy", np.eye(10)[np.arange(30) % 10])
    with pytest.warns(UserWarning, match=r"masks .* left out: .*a_mask.png and 1 more"):
        names = read_whole(tmp_path, NATIVE).names
    assert list(names) == [str(tmp_path / name) for name in ("a.png", "face_mask.png")]


def test_raw_pixels_that_look_like_text_are_reported(tmp_path):
    (tmp_path / "dump.raw").write_bytes(b"grey" * 120)
    with pytest.raises(ValueError, match=r"dump\.raw: .*not in a known image format"):
        read_one(tmp_path)


def test_cross_linked_folders_give_each_image_once(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").write_bytes(encoded("PNG"))
        for other in "abc":
            (tmp_path / name / other).symlink_to(tmp_path / other)
    assert list(read_whole(tmp_path, NATIVE).names) == [f"{tmp_path}/{x}/1.png" for x in "abc"]
    assert len(read_whole(tmp_path / "a", NATIVE).names) == 3
