"""Keras callbacks that evaluate, keep the best model and stop early, in `train` and in a user's own `fit`."""

from detection.callbacks.checkpoint import ModelCheckpoint
from detection.callbacks.create import create_callbacks
from detection.callbacks.early_stopping import EarlyStopping
from detection.callbacks.redirect import RedirectModel
from detection.callbacks.step_schedule import scheduler

__all__ = ["EarlyStopping", "ModelCheckpoint", "RedirectModel", "create_callbacks", "scheduler"]
