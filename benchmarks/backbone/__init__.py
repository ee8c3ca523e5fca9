"""Pretrained backbones beside PyOD and anomalib. Run it with `python -m benchmarks.backbone`."""
