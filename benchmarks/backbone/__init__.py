"""Thumbnails through a backbone, beside PyOD. Run it with `python -m benchmarks.backbone`."""
