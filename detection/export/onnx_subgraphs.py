"""Converts a TensorFlow function to ONNX, with ready ONNX graphs in the place of some of its ops."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import onnx
import tensorflow as tf
import tf2onnx

from detection.export.onnx_transformer import OPSET

_PLACEHOLDER, _DOMAIN = "PyFuncStateless", "boxwright"


class Subgraphs:
    """Gives placeholders for a function to call, and replaces them as it converts that function."""

    def __init__(self) -> None:
        self._parts: list[tuple[onnx.GraphProto, list[str]]] = []

    def placeholder(self, model: onnx.ModelProto, x: Any, outputs: Mapping[str, tf.TensorSpec]) -> dict[str, Any]:
        """Return what stands for these outputs of a model whose one input is `x`."""
        token, types = str(len(self._parts)), [spec.dtype for spec in outputs.values()]
        self._parts.append((model.graph, list(outputs)))
        results = zip(outputs.items(), tf.raw_ops.PyFuncStateless(input=[x], token=token, Tout=types), strict=True)
        return {name: tf.reshape(y, [size or -1 for size in spec.shape]) for (name, spec), y in results}

    def same_shape_placeholder(self, model: onnx.ModelProto) -> Callable[[Any], Any]:
        """Return the function that stands for a model whose one output is shaped as its input."""
        name = model.graph.output[0].name
        return lambda x: self.placeholder(model, x, {name: tf.TensorSpec.from_tensor(x)})[name]

    def convert(self, function: Any) -> onnx.ModelProto:
        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        model, _ = tf2onnx.convert.from_function(
            function, function.input_signature, opset=OPSET, custom_ops={_PLACEHOLDER: _DOMAIN}
        )
        for graph in list(_graphs(model.graph)):
            nodes = [each for node in graph.node for each in self._inlined(node, graph)]
            del graph.node[:]
            graph.node.extend(nodes)
        del model.opset_import[:]
        model.opset_import.add(version=OPSET)
        return model

    def _inlined(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
        if node.domain != _DOMAIN:
            return [node]
        part, outputs = self._parts[int(onnx.helper.get_node_attr_value(node, "token"))]
        inner = onnx.compose.add_prefix_graph(part, prefix := f"{node.name}/")
        graph.initializer.extend(inner.initializer)
        links = [
            (node.input[0], inner.input[0].name),
            *zip((prefix + each for each in outputs), node.output, strict=True),
        ]
        first, *last = (onnx.helper.make_node("Identity", [source], [target]) for source, target in links)
        return [first, *inner.node, *last]


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield the graphs inside a graph, the innermost first, and then the graph itself."""
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _graphs(attribute.g)
    yield graph
