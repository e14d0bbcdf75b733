import onnx
import onnx.parser
import pytest

from detection.config.card import Card, ExportFacts

# One point for each colour channel: the box around its bright pixels, with a fixed score for that class.
_COLOUR_DETECTOR = """
<ir_version: 8, opset_import: ["": 17]>
colours (uint8[batch, height, width, 3] images) => (float[batch, 3, 4] boxes, float[batch, 3, 3] scores)
<float bright = {170}, int64 one = {1}, float[3, 3] by_class = {0.9, 0, 0, 0, 0.8, 0, 0, 0, 0.7}>
{
    pixels = Cast<to = 1>(images)
    is_bright = Greater(pixels, bright)
    nhwc = Cast<to = 1>(is_bright)
    mask = Transpose<perm = [0, 3, 1, 2]>(nhwc)
    across = ReduceMax<axes = [2], keepdims = 0>(mask)
    down = ReduceMax<axes = [3], keepdims = 0>(mask)
    left = ArgMax<axis = 2>(across)
    top = ArgMax<axis = 2>(down)
    last_column = ArgMax<axis = 2, select_last_index = 1>(across)
    last_row = ArgMax<axis = 2, select_last_index = 1>(down)
    right = Add(last_column, one)
    bottom = Add(last_row, one)
    corners = Concat<axis = 2>(left, top, right, bottom)
    boxes = Cast<to = 1>(corners)
    is_present = ReduceMax<axes = [2]>(across)
    scores = Mul(is_present, by_class)
}
"""


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """An ONNX export without NMS that finds what `helpers.scene` draws, without fail."""
    facts = ExportFacts(format="onnx", nms=False, score_threshold=0.001, nms_threshold=0.6)
    card = Card(class_names=("red", "green", "blue"), image_size=(160, 120), suggested_threshold=0.5, export=facts)
    model, path = onnx.parser.parse_model(_COLOUR_DETECTOR), tmp_path_factory.mktemp("colours") / "colours.onnx"
    model.metadata_props.add(key="boxwright", value=card.to_json())
    onnx.save(model, path)
    return path
