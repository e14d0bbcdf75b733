"""Lets an older Keras open the graphs that a newer one stored."""

from typing import Any

# Keras 3.13 refuses these arguments. Later versions store them even at these defaults.
_NEWER_DEFAULTS = {
    "input_axes": None,
    "output_axes": None,
    "renorm": False,
    "renorm_clipping": None,
    "renorm_momentum": 0.99,
}


def without_newer_defaults(node: Any) -> Any:
    """Return a copy of a serialized graph without the arguments that say nothing, and that an older Keras lacks."""
    if isinstance(node, dict):
        kept = (item for item in node.items() if item not in _NEWER_DEFAULTS.items())
        return {key: without_newer_defaults(value) for key, value in kept}
    return type(node)(map(without_newer_defaults, node)) if type(node) in (list, tuple) else node
