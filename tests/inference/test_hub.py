"""Detectors that transformers runs. The tiny ones have random weights, so its own pipeline is the reference."""

import json
import string
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from boxwright import InputError, compare, load
from detection.config.parsing import make_options
from helpers import cli, noise, plan_of, public_data, write, write_image, write_voc

PICTURE = noise(0, (96, 64))
LETTERS = [*string.ascii_lowercase, "."]
_SMALL_DETR = {
    "id2label": dict(enumerate(["cat", "dog", "N/A"])),
    **dict.fromkeys(["d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 32),
    **{"encoder_in_channels": [8, 16, 32], "decoder_in_channels": [32] * 3, "decoder_layers": 2, "num_queries": 20},
}
_SMALL_ENCODER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def rt_detr():
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8, 16, 32], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    model = transformers.RTDetrForObjectDetection(transformers.RTDetrConfig(backbone_config=backbone, **_SMALL_DETR))
    return model, transformers.RTDetrImageProcessor(size={"height": 64, "width": 64})


def d_fine():
    stages = {"stage_in_channels": [8, 8, 8, 16], "stage_mid_channels": [8] * 4, "stage_out_channels": [8, 8, 16, 32]}
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 8, 8], hidden_sizes=[8, 8, 16, 32], stage_num_blocks=[1] * 4, out_indices=[2, 3, 4], **stages
    )
    model = transformers.DFineForObjectDetection(transformers.DFineConfig(backbone_config=backbone, **_SMALL_DETR))
    return model, transformers.RTDetrImageProcessor(size={"height": 64, "width": 64})


def owlv2():
    tokens = ["!", *LETTERS, *(f"{letter}</w>" for letter in LETTERS), "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!", model_max_length=16)
    text, vision = _SMALL_ENCODER | {"vocab_size": len(tokens)}, _SMALL_ENCODER | {"image_size": 64}
    config = transformers.Owlv2Config(text_config=text, vision_config=vision, projection_dim=16, initializer_factor=0.1)
    images = transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64})
    return transformers.Owlv2ForObjectDetection(config), transformers.Owlv2Processor(images, tokenizer)


def grounding_dino():
    tokens = ["[PAD]", *LETTERS, "cat", "road", "sign", *(f"[unused{n}]" for n in range(69)), "[UNK]", "[CLS]", "[SEP]"]
    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
    backbone = transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4])
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 1, "decoder_layers": 2}
    config = transformers.GroundingDinoConfig(
        backbone_config=backbone, text_config=_SMALL_ENCODER | {"vocab_size": 128}, num_queries=20, **sizes
    )
    images = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 96, "longest_edge": 144})
    return transformers.GroundingDinoForObjectDetection(config), transformers.GroundingDinoProcessor(images, tokenizer)


def saved(build):
    torch.manual_seed(0)
    for part in (parts := build()):
        part.save_pretrained(build.__name__)
    return parts[0].eval(), parts[1]


@pytest.mark.parametrize("build", [rt_detr, d_fine])
def test_a_folder_gives_what_the_librarys_pipeline_does(build):
    model, processor = saved(build)
    pipeline = transformers.pipeline("object-detection", model=model, image_processor=processor)
    wanted = [each for each in pipeline(Image.fromarray(PICTURE), threshold=0.001) if each["label"] != "N/A"]
    found = load(build.__name__)(PICTURE, score_threshold=0.001)
    assert len(found) == len(wanted) > 0
    for each in wanted:
        same = found[(found.names == each["label"]) & np.isclose(found.scores, each["score"], atol=1e-6)]
        # The pipeline cuts coordinates to whole numbers, and does not clip them.
        assert np.abs(same.boxes - np.clip([*each["box"].values()], 0, (96, 64) * 2)).max(axis=1).min() <= 1


@pytest.mark.parametrize("build", [owlv2, grounding_dino])
def test_classes_are_the_prompts_of_an_open_vocabulary(build, tmp_path):
    (model, processor), prompts = saved(build), ["cat", "road sign"]
    detector, image = load(build.__name__), Image.fromarray(PICTURE)
    with torch.no_grad():
        outputs = model(**processor(images=image, text=[prompts], return_tensors="pt"))
    (wanted,) = processor.post_process_grounded_object_detection(outputs, threshold=0, target_sizes=[(64, 96)])
    # Grounding DINO's tokens are [CLS] cat . road sign . [SEP]
    scores = outputs.logits[0].sigmoid().numpy()
    scores = scores if build is owlv2 else np.stack([scores[:, 1], scores[:, 3:5].max(axis=1)], axis=1)
    found = detector(PICTURE, classes=prompts, score_threshold=0.001)
    for label, name in enumerate(prompts):
        best = found[found.names == name][0]
        assert best.score == pytest.approx(scores[:, label].max(), abs=1e-5)
        np.testing.assert_allclose(
            best.box, np.clip(wanted["boxes"][scores[:, label].argmax()], 0, (96, 64) * 2), atol=0.01
        )
    with pytest.raises(InputError, match="Say what to look for"):
        detector(PICTURE)

    box = np.add(best.box, (1, 1, 0, 0))
    write_voc(tmp_path / "data", "a", ("road sign", *box), ("cat", 1, 1, 5, 5), pixels=PICTURE)
    assert list(detector.evaluate("data")["per_class"]) == ["cat", "road sign"]
    assert list(detector.evaluate("data", classes=["thing=cat+road sign"])["per_class"]) == ["thing"]
    assert compare(detector, build.__name__, "data")["difference"] == 0


def test_it_is_a_teacher_by_its_name_or_its_folder(tmp_path):
    assert make_options({"teacher": "hf:org/name"}).teacher == "hf:org/name"
    saved(owlv2)
    for seed in range(5):
        write_image(tmp_path / f"photos/{seed}.png", noise(seed))
    plan = plan_of({"teacher": "owlv2", "classes": ["cat"], "unlabelled": "photos"})
    assert plan.dataset.class_names == ("cat",)
    assert all(len(record.truth) for record in plan.dataset.records)


def test_code_and_pickles_are_refused():
    model, _ = saved(rt_detr)
    Path("rt_detr/model.safetensors").unlink()
    torch.save(model.state_dict(), "rt_detr/pytorch_model.bin")
    with pytest.raises(InputError, match=r"needs model\.safetensors"):
        load("rt_detr")(PICTURE)
    write(Path("own/config.json"), json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    write(Path("own/own.py"), "open('ran', 'w')")
    assert "no code of its own" in cli("predict", "own", ".").err
    assert not Path("ran").exists()
    assert "runs only in transformers" in cli("export", "rt_detr").err


@pytest.mark.slow
def test_detr_scores_as_the_ready_detector_does():
    pytest.importorskip("timm", reason="DETR's backbone needs timm: make test-hub")
    data = public_data("tiny_coco")
    # `coco` has 0.467, by benchmarks/ready.py. The two resize differently, which moves single boxes.
    assert load("hf:facebook/detr-resnet-50").evaluate("coco", data)["mAP"] == pytest.approx(0.467, abs=0.005)


def test_boxes_of_a_model_that_pads_to_a_square_are_fractions_of_that_square(monkeypatch):
    """The processor is that of transformers' own tutorial, and its labels stand in for a flawless model."""
    model, _ = rt_detr()
    sizes = {"size": {"max_height": 64, "max_width": 64}, "do_pad": True, "pad_size": {"height": 64, "width": 64}}
    image, processor = noise(0, (1280, 720)), transformers.DetrImageProcessor(**sizes)
    for part in (model, processor):
        part.save_pretrained("padded")
    labels = {"image_id": 0, "annotations": [{"bbox": [400, 400, 200, 200], "category_id": 0, "area": 1}]}
    learnt = processor(images=image, annotations=labels, return_tensors="pt")["labels"][0]["boxes"]
    outputs = SimpleNamespace(logits=torch.tensor([[[9.0, 0, 0, 0]]]), pred_boxes=learnt[None])
    monkeypatch.setattr(type(model), "forward", lambda *arguments, **inputs: outputs)
    np.testing.assert_allclose(load("padded")(image).boxes, [(400, 400, 600, 600)], atol=1)


def test_grounding_dino_takes_names_with_dots_and_more_than_fit_one_text():
    saved(grounding_dino)
    detector = load("grounding_dino")
    with_dot, plain = (detector(PICTURE, classes=[name, "cat"], score_threshold=0.001) for name in ("a. b", "a b"))
    np.testing.assert_array_equal(with_dot.scores, plain.scores)
    many = [f"{first} {second} road sign" for first in "abcd" for second in string.ascii_lowercase]
    found = detector(PICTURE, classes=many, score_threshold=0.001, max_detections=5000)
    assert {many[0], many[-1]} <= set(found.names)
