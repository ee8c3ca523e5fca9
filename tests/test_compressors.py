import io

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from avoid_ext import Detector


def bits(images, compressor):
    files = [io.BytesIO() for _ in images]
    for image, file in zip(images, files, strict=True):
        mode, size = "RGB" if len(image) == 3 else "L", image.shape[:0:-1]
        Image.frombytes(mode, size, image.permute(1, 2, 0).numpy().tobytes()).save(file, compressor)
    return torch.tensor([8.0 * len(file.getvalue()) for file in files])


@pytest.mark.parametrize(("compressor", "colours"), [("jpeg", 3), ("png", 1)])
def test_equation_66_is_fitted_saved_and_traced(clothes, tmp_path, compressor, colours):
    images = clothes[0][: 130 * colours, :, 8:20, 4:24].reshape(130, colours, 12, 20)
    fitted = Detector(device="cpu", compressor=compressor).fit(images[:120], epochs=1)
    fitted.save(tmp_path / "model")
    detector, new = Detector.load(tmp_path / "model", device="cpu"), images[120:]
    scorer = detector.scorer("dec")
    usual, found = scorer.complexity.bits_id, bits(new, compressor)
    assert (detector.compressor, detector.n_id) == (compressor, None)
    assert usual == pytest.approx(bits(images, compressor).mean().item(), rel=0.1)

    tent = torch.where(found < usual, found / usual, (usual - (found - usual)) / usual)
    want = detector.scorer("elbo")(new) + scorer.complexity.weight * tent
    assert_close(scorer(new), want, rtol=0, atol=0.01)
    assert_close(torch.export.export(scorer, (new,)).module()(new), want, rtol=0, atol=0.01)
    assert len(detector.score_samples(new[:0], "avoid")) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [({"compressor": "zip"}, "svd, jpeg, png"), ({"compressor": "png", "n_id": 3}, "has none")],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        Detector(**options)
