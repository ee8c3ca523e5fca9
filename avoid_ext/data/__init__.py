"""The one image reader: files, arrays and data sets in, uint8 batches of the model's shape out."""

from .batches import read_batches, read_images, read_whole
from .named import named_or_path
from .options import Input
from .records import MAX_SIDE, MIN_SIDE, Batch, Images, Preprocessing
from .shard import Shard
from .training import TrainingImages, read_training

__all__ = [
    "MAX_SIDE",
    "MIN_SIDE",
    "Batch",
    "Images",
    "Input",
    "Preprocessing",
    "Shard",
    "TrainingImages",
    "named_or_path",
    "read_batches",
    "read_images",
    "read_training",
    "read_whole",
]
