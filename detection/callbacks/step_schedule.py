"""The classic step schedule."""


def scheduler(epoch: int, lr: float | None = None) -> float:
    """For `keras.callbacks.LearningRateScheduler`: 1e-5 before epoch 40, then 1e-6, whatever the rate was."""
    return 1e-5 if epoch < 40 else 1e-6
