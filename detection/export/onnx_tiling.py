"""Puts an ONNX detector for one tile inside the graph that cuts and merges tiles.

The two are converted apart, since neither tf2onnx's optimizers nor the quantizer reach into a loop.
"""

from collections.abc import Iterator
from typing import Any

import onnx
import tensorflow as tf
import tf2onnx

from detection.card import Card
from detection.export.saved_model import tiling_function

_PLACEHOLDER, _DOMAIN, _PREFIX = "PyFuncStateless", "boxwright", "tile/"
_OUTPUTS = {"boxes": tf.float32, "scores": tf.float32, "labels": tf.int32}


def within_tiling(detector: onnx.ModelProto, card: Card) -> onnx.ModelProto:
    def placeholder(tile: Any) -> dict[str, Any]:
        outputs = tf.raw_ops.PyFuncStateless(input=[tile], token="detector", Tout=list(_OUTPUTS.values()))
        shapes = [(1, card.max_detections, 4), (1, card.max_detections), (1, card.max_detections)]
        return dict(zip(_OUTPUTS, map(tf.reshape, outputs, shapes), strict=True))

    function, opset = tiling_function(placeholder, card), detector.opset_import[0].version
    model, _ = tf2onnx.convert.from_function(
        function, function.input_signature, opset=opset, custom_ops={_PLACEHOLDER: _DOMAIN}
    )
    graph, node = next((each, node) for each in _graphs(model.graph) for node in each.node if node.domain == _DOMAIN)
    inner = onnx.compose.add_prefix_graph(detector.graph, _PREFIX)
    links = [(node.input[0], f"{_PREFIX}images"), *zip((_PREFIX + name for name in _OUTPUTS), node.output, strict=True)]
    first, *last = (onnx.helper.make_node("Identity", [source], [target]) for source, target in links)
    place, nodes = list(graph.node).index(node), list(graph.node)
    del graph.node[:]
    graph.node.extend([*nodes[:place], first, *inner.node, *last, *nodes[place + 1 :]])
    graph.initializer.extend(inner.initializer)
    del model.opset_import[:]
    model.opset_import.extend(detector.opset_import)
    return model


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _graphs(attribute.g)
