"""The table of exporters. A new one is one module with `write(model, path, calibration)`, and one row."""

from typing import NamedTuple


class Exporter(NamedTuple):
    module: str
    suffixes: tuple[str, ...]  # the usual one first; none for a folder
    packages: tuple[str, ...] = ()  # from the extra that has the format's name
    quantizations: tuple[str, ...] = ()
    tiles: bool = False  # whether its graph can cut and merge tiles
    files: frozenset[str] = frozenset()  # all that an earlier export's folder may hold


QUANTIZATIONS = ("fp16", "int8")
EXPORTERS = {
    "keras": Exporter("keras_file", (".keras",)),
    "savedmodel": Exporter(
        "saved_model",
        (),
        tiles=True,
        files=frozenset(["saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"]),
    ),
    "onnx": Exporter("onnx", (".onnx",), ("onnx", "tf2onnx", "onnxruntime"), QUANTIZATIONS, tiles=True),
    "litert": Exporter("litert", (".tflite", ".litert"), ("ai_edge_litert",), QUANTIZATIONS),
}
