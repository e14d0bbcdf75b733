"""Runs a callback on another model than the one being fitted."""

from collections.abc import Callable
from typing import Any

import keras


class RedirectModel(keras.callbacks.Callback):
    """`callback` sees `model` in every hook. If it asks for a stop, the model being fitted stops."""

    def __init__(self, callback: keras.callbacks.Callback, model: keras.Model) -> None:
        super().__init__()
        self.callback = callback
        self.redirect_model = model
        callback.set_model(model)

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params(params)
        self.callback.set_params(params)

    def _forward(self, hook: str, *arguments: Any, **keywords: Any) -> None:
        redirected = self.model is not None and self.model is not self.redirect_model
        if redirected:
            # It may still hold the stop of an earlier `fit`.
            self.redirect_model.stop_training = getattr(self.model, "stop_training", False)
        getattr(self.callback, hook)(*arguments, **keywords)
        if redirected and getattr(self.redirect_model, "stop_training", False):
            self.model.stop_training = True


def _forwarding(hook: str) -> Callable[..., None]:
    def forward(self: RedirectModel, *arguments: Any, **keywords: Any) -> None:
        self._forward(hook, *arguments, **keywords)

    return forward


# Taken from Keras' own class, so that a hook added there is forwarded too.
for _hook in (name for name in vars(keras.callbacks.Callback) if name.startswith("on_")):
    setattr(RedirectModel, _hook, _forwarding(_hook))
