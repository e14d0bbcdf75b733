"""YAML in which every value stays text, so that names such as `no` and `010` keep their spelling."""

from typing import Any

import yaml

MAX_NESTING = 64
MAX_VALUES = 1_000_000  # with aliases written out


def parse_yaml(content: str | bytes, *, unique_keys: bool = True) -> Any:
    """Return nested dicts and lists of text. A fault, or a document beyond the limits, raises `yaml.YAMLError`."""
    sizes: dict[str | None, int] = {}  # of each anchor's value
    opened: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(content, Loader=yaml.BaseLoader):
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        if len(opened) > MAX_NESTING:
            raise yaml.YAMLError(f"it is nested deeper than the limit of {MAX_NESTING} levels")
        if count > MAX_VALUES:
            raise yaml.YAMLError(f"it holds more than the limit of {MAX_VALUES:,} values, aliases included")
    return yaml.load(content, Loader=_UniqueKeyLoader if unique_keys else yaml.BaseLoader)


class _UniqueKeyLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.YAMLError(f"it has a key twice, from line {node.start_mark.line + 1} on")
        return mapping
