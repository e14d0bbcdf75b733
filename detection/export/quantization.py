"""Which part of a graph may become int8."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Node(NamedTuple):
    name: str
    is_convolution: bool
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


def between_convolutions(nodes: Sequence[Node]) -> set[str]:
    """From the first convolution up to the last ones, for nodes in running order.

    The letterbox, the predictors and all after them stay float: 256 levels hold neither coordinates nor a ranking.
    """
    downstream: set[Hashable] = set()
    for node in nodes:
        if node.is_convolution or not downstream.isdisjoint(node.inputs):
            downstream.update(node.outputs)
    feeding: set[Hashable] = set()
    names = set()
    for node in reversed(nodes):
        is_inner = not feeding.isdisjoint(node.outputs)
        if is_inner or node.is_convolution:
            feeding.update(node.inputs)
        if is_inner and not downstream.isdisjoint(node.outputs):
            names.add(node.name)
    return names
