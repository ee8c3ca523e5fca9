"""`avoid_kernels.reference`, under the name by which the manual also gives it."""

from .reference import *  # noqa: F403
