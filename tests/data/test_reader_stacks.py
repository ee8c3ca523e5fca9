"""Video, multi-page TIFF and DICOM: their frames, and which of them stay together in a split."""

import sys
from functools import partial

import av
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from avoid_ext import Detector
from avoid_ext.calibration.labels import Named, number_groups
from avoid_ext.data import Input, Preprocessing, read_batches, read_images, read_training

FRAMES = np.random.default_rng(8).integers(0, 256, (100, 16, 24), dtype=np.uint8)
NATIVE = Preprocessing(1, 16, 24)


def write_video(path, frames):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", width=24, height=16, pix_fmt="gray")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def write_pages(path, frames):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


def write_dicom(path, pixels, kind="MONOCHROME2", **fields):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, kind, 8 if pixels.dtype == np.uint8 else 12)
    dataset.update(fields)
    dataset.save_as(path, enforce_file_format=True)
    return path


def groups_of(source):
    return number_groups(None, [Named.of(source, read_training(source))])


WRITERS = {
    "clip.mkv": write_video,
    "clip.avi": write_video,
    "pages.tif": tifffile.imwrite,
    "pillow.tif": write_pages,
    "imagej.tif": lambda path, frames: tifffile.imwrite(path, frames, imagej=True, truncate=True),
    "IM0001": write_dicom,
}


@pytest.mark.parametrize("name", WRITERS)
def test_frames_are_named_stepped_and_kept_in_runs(tmp_path, name):
    WRITERS[name](path := tmp_path / name, FRAMES)
    for source in (path, tmp_path, path.read_bytes()):
        assert np.array_equal(read_images(source, NATIVE)[:, 0], FRAMES)
    (batch,) = read_batches(Input(path, frame_step=40), NATIVE)
    assert list(batch.names) == [f"{path}[{index}]" for index in (0, 40, 80)]
    assert np.array_equal(batch.pixels[:, 0], FRAMES[::40])
    assert groups_of(path).tolist() == [index // 4 for index in range(100)]


@pytest.mark.parametrize("name", ["pages.tif", "pillow.tif", "imagej.tif", "IM0001"])
def test_a_truncated_stack_is_reported(tmp_path, name):
    WRITERS[name](path := tmp_path / name, FRAMES)
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        read_images(path, NATIVE)


@pytest.mark.parametrize(("name", "module"), [("clip.mkv", "av"), ("IM0001", "pydicom")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, module):
    WRITERS[name](tmp_path / name, FRAMES)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=r"needs an extra: .*\[(video|dicom)\]"):
        read_images(tmp_path, NATIVE)


def test_dicom_is_rescaled_and_inverted(tmp_path):
    units = FRAMES[0].astype(np.uint16) * 8
    shifted = {"RescaleSlope": 2, "RescaleIntercept": -1024}
    write_dicom(tmp_path / "a.dcm", units)
    write_dicom(tmp_path / "b.dcm", units // 2 + 512, **shifted)
    write_dicom(tmp_path / "c.dcm", 4095 - units, "MONOCHROME1")
    plain, rescaled, inverted = read_training(tmp_path).pixels
    assert np.corrcoef(plain.ravel(), units.ravel())[0, 1] > 0.999
    assert np.array_equal(rescaled, plain)
    assert np.array_equal(inverted, plain)


def test_a_patient_is_a_group_and_is_not_saved(tmp_path, clothes):
    (folder := tmp_path / "scans").mkdir()
    for index, image in enumerate(clothes[0][:150, 0].numpy()):
        patient = {"PatientID": f"SECRET{index % 30}", "PatientName": "SECRET^Name"}
        write_dicom(folder / f"{index:03}.dcm", image, **patient)
    assert groups_of(folder).tolist() == [index % 30 for index in range(150)]
    Detector(size=8, device="cpu").fit(folder, epochs=1).save(tmp_path / "model")
    assert b"SECRET" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("name", ["clip.mkv", "clip.avi"])
def test_a_truncated_video_is_an_error(tmp_path, name):
    write_video(
        path := tmp_path / name,
        np.random.default_rng(0).integers(256, size=(60, 32, 32), dtype=np.uint8),
    )
    assert len(read_images(path, Preprocessing(1, 32, 32))) == 60
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="truncated"):
        read_images(path, Preprocessing(1, 32, 32))


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            pydicom.uid.JPEGLosslessSV1,
            partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12),
        ),
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_lossless_dicom_and_its_damage(tmp_path, syntax, encode):
    values = np.random.default_rng(0).integers(4096, size=(16, 16), dtype=np.uint16)

    def read(stream):
        (dataset := pydicom.Dataset()).set_pixel_data(values, "MONOCHROME2", 12)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.PixelData = pydicom.encaps.encapsulate([stream])
        dataset["PixelData"].VR, dataset.SOPClassUID = "OB", pydicom.uid.CTImageStorage
        dataset.save_as(tmp_path / "slice.dcm", enforce_file_format=True)
        return read_images(tmp_path / "slice.dcm", Preprocessing(1, 16, 16, (0, 4095)))[0, 0]

    stream = encode(values)
    assert np.array_equal(read(stream), values >> 4)
    with pytest.raises(ValueError, match=r"slice\.dcm"):
        read(stream[:4] + bytes(40) + stream[44:])
