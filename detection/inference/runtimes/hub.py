"""Detectors that `transformers` runs, from the Hugging Face hub or a folder. No remote code, and only safetensors."""

import inspect
import os
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection.backend.host_nms import suppress
from detection.backend.startup import keep_triton_out
from detection.config.card import Card
from detection.config.options import StoredOptions
from detection.config.parsing import HUB_PREFIX
from detection.data.bands import PIXEL_RULE
from detection.snapshots.files import SUFFIXES
from detection.utils import console
from detection.utils.boxes import NMS_THRESHOLD, Size
from detection.utils.errors import InputError, explained_failure, require_extra

_UNUSED_CLASS = "N/A"  # DETR's name for the gaps in COCO's ids
# Their scores differ in kind: a softmax with a class for "no object", or a sigmoid for each class.
_THRESHOLDS = {"detr": 0.8, "table-transformer": 0.8, "yolos": 0.8, "owlv2": 0.2, "owlvit": 0.1}
_USUAL_THRESHOLD = 0.4


def is_hub_model(model: str) -> bool:
    """Tell a name on the hub, or a model's folder, from a run's folder that happens to hold a config.json."""
    if not (folder := Path(model).expanduser()).joinpath("config.json").is_file():
        return model.startswith(HUB_PREFIX)
    return not any(any(folder.glob(pattern)) for pattern in (*(f"*{each}" for each in SUFFIXES), "saved_model.pb"))


class HubDetector:
    def __init__(self, model: str) -> None:
        require_extra("hub", "transformers", "torch")
        keep_triton_out()
        import transformers

        transformers.logging.set_verbosity_error()
        if not console.is_interactive():
            transformers.logging.disable_progress_bar()
        self._model, self._source = model, str(Path(model.removeprefix(HUB_PREFIX)).expanduser().as_posix())
        self._lock = threading.Lock()  # the runtimes for all prompts share one model and one tokenizer
        self._config = self._fetch(transformers.AutoConfig)
        self.has_open_vocabulary = type(self._config) in transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING
        if self._config.model_type == "omdet-turbo":
            raise InputError(f"{model} is an OmDet-Turbo, which Boxwright cannot run. Use OWLv2 or Grounding DINO.")
        if not (self.has_open_vocabulary or type(self._config) in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING):
            raise InputError(
                f"{model} is a {self._config.model_type} model, which detects no objects. Give a detector."
            )

    def card(self, prompts: Sequence[str] = ()) -> Card:
        names = [name for name in self._config.id2label.values() if name != _UNUSED_CLASS]
        return Card(
            class_names=tuple(dict.fromkeys(prompts if self.has_open_vocabulary else names)),
            pixel_rule=PIXEL_RULE,
            image_size=Size(640, 640),  # only for tiles: its own processor resizes
            padded=False,
            nms_threshold=NMS_THRESHOLD if self.has_open_vocabulary else 1,
            suggested_threshold=_THRESHOLDS.get(self._config.model_type, _USUAL_THRESHOLD),
            config=StoredOptions(ready=self._model),
        )

    def start(self, card: Card) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """Load the model, and return the function from uint8 images to padded detections."""
        import torch

        detect = self._prompted_candidates if self.has_open_vocabulary else self._candidates
        with self._lock:
            _ = self._parts

        @torch.inference_mode()
        def run(images: np.ndarray) -> dict[str, np.ndarray]:
            results = []
            for image in images:
                with self._lock:
                    boxes, scores = detect(Image.fromarray(image), card.class_names)
                boxes = np.clip(boxes, 0, image.shape[1::-1] * 2)
                results.append(suppress({"boxes": boxes[None], "scores": scores[None]}, card, card.postprocessing))
            return {name: np.concatenate([each[name] for each in results]) for name in results[0]}

        return run

    def _candidates(self, image: Image.Image, class_names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return boxes [N, 4] and their scores [N, classes]."""
        processor, network = self._parts
        inputs, size = processor(images=image, return_tensors="pt").to(network.device), np.array(image.size[::-1])
        if getattr(processor, "do_pad", False) and getattr(processor, "pad_size", None):
            # Such a model has learnt its boxes as fractions of the padded picture.
            unpadded = processor(images=image, do_pad=False, return_tensors="pt")["pixel_values"]
            size = size * np.divide(inputs["pixel_values"].shape[-2:], unpadded.shape[-2:])
        (found,) = processor.post_process_object_detection(network(**inputs), threshold=0, target_sizes=[size.tolist()])
        names = np.array([self._config.id2label.get(label, _UNUSED_CLASS) for label in found["labels"].tolist()], str)
        return found["boxes"].cpu().numpy(), found["scores"].cpu().numpy()[:, None] * (names[:, None] == class_names)

    def _prompted_candidates(self, image: Image.Image, prompts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        processor, network = self._parts
        scores_tokens = (
            "text_threshold" in inspect.signature(processor.post_process_grounded_object_detection).parameters
        )
        # Grounding DINO reads all prompts as one text, in which a dot ends each.
        texts = [prompt.replace(".", " ") for prompt in prompts] if scores_tokens else list(prompts)
        inputs = processor(images=image, text=[texts], return_tensors="pt", truncation=not scores_tokens).to(
            network.device
        )
        if scores_tokens and inputs["input_ids"].shape[1] > self._config.max_text_len:
            return self._in_halves(image, prompts)
        outputs = network(**inputs)
        (found,) = processor.post_process_grounded_object_detection(
            outputs, threshold=-1, target_sizes=[image.size[::-1]]
        )
        scores = outputs.logits[0].sigmoid().cpu().numpy()
        if scores_tokens:
            scores = _by_prompt(scores, inputs["input_ids"][0].tolist(), processor.tokenizer, len(prompts))
        return found["boxes"].cpu().numpy(), scores

    def _in_halves(self, image: Image.Image, prompts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Ask for half of the prompts at a time, where all are too long a text."""
        if not (half := len(prompts) // 2):
            raise InputError(f"The class {prompts[0][:40]!r}... is too long for {self._model}. Shorten it.")
        (boxes, scores), (more_boxes, more_scores) = (
            self._prompted_candidates(image, part) for part in (prompts[:half], prompts[half:])
        )
        padded = np.pad(scores, [(0, 0), (0, len(prompts) - half)]), np.pad(more_scores, [(0, 0), (half, 0)])
        return np.vstack([boxes, more_boxes]), np.vstack(padded)

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        keep_triton_out()  # TensorFlow may have started since
        import torch
        import transformers

        kinds = (
            (transformers.AutoProcessor, transformers.AutoModelForZeroShotObjectDetection)
            if self.has_open_vocabulary
            else (transformers.AutoImageProcessor, transformers.AutoModelForObjectDetection)
        )
        # Or transformers asks a public service to convert a repository that has only .bin weights.
        os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
        torch.backends.cudnn.allow_tf32 = False
        network = self._fetch(kinds[1], use_safetensors=True, dtype=torch.float32)
        return self._fetch(kinds[0]), network.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def _fetch(self, kind: Any, **options: Any) -> Any:
        remedy = "Check its name. It needs model.safetensors, and no code of its own"
        with explained_failure(f"Cannot load {self._model} (REASON). {remedy}."):
            return kind.from_pretrained(self._source, trust_remote_code=False, **options)


def _by_prompt(token_scores: np.ndarray, tokens: list[int], tokenizer: Any, prompts: int) -> np.ndarray:
    """Grounding DINO scores each token of "a cat. a dog."; a prompt gets the best of its own."""
    is_stop = np.equal(tokens, tokenizer.convert_tokens_to_ids("."))
    owners = np.where(is_stop | np.isin(tokens, [tokenizer.cls_token_id, tokenizer.sep_token_id]), -1, is_stop.cumsum())
    return np.stack([token_scores[:, : len(tokens)][:, owners == n].max(axis=1, initial=0) for n in range(prompts)], 1)
