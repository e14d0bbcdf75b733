"""Trains torchvision's FCOS for a given time, on the frozen ResNet-50 of DETR, as the balanced preset has it."""

import itertools
import math
import random
from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download
from job import CORES, IMAGE_SIZE, Detect, Job
from safetensors.torch import load_file
from torchvision.models.detection import FCOS
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import FrozenBatchNorm2d, box_convert
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from torchvision.transforms.v2 import functional

_BATCH_SIZE = 4
# AdamW, since torchvision's SGD recipe barely starts in the few hundred steps that there is time for.
_RATE, _WARM_UP_SHARE = 1e-3, 0.08
# At its usual 256 channels, training the head costs several times as much as running the backbone.
_WIDTH = 128
_PREFIX = "model.backbone.conv_encoder.model."


def build(job: Job) -> FCOS:
    resnet = getattr(torchvision.models, job.model)(norm_layer=FrozenBatchNorm2d)
    tensors = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    del resnet.fc
    resnet.load_state_dict(
        {key.removeprefix(_PREFIX): each for key, each in tensors.items() if key.startswith(_PREFIX)}
    )
    resnet.requires_grad_(False)
    taps = {f"layer{stage}": str(stage) for stage in (2, 3, 4)}
    backbone = BackboneWithFPN(resnet, taps, [512, 1024, 2048], _WIDTH, LastLevelP6P7(_WIDTH, _WIDTH))
    sizes = {"min_size": IMAGE_SIZE, "max_size": IMAGE_SIZE}
    model = FCOS(backbone, len(job.class_names), score_thresh=0.001, **sizes)
    # The ReLU on its distances can die in the first steps, and every box then stays empty for good.
    head = model.head.regression_head
    head.bbox_reg = torch.nn.Sequential(head.bbox_reg, torch.nn.Softplus())
    return model.to(memory_format=torch.channels_last)


def read(image: Path) -> torch.Tensor:
    return torchvision.io.decode_image(image, "RGB", apply_exif_orientation=True)


def read_example(job: Job, image: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """The image at the network's size, and rows of class, centre and size."""
    lines = (job.data / "labels" / "train" / f"{image.stem}.txt").read_text().splitlines()
    rows = torch.tensor([[float(word) for word in line.split()] for line in lines]).reshape(-1, 5)
    return functional.resize(read(image), None, max_size=IMAGE_SIZE), rows


def mirrored_at_random(pixels: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, dict]:
    boxes = rows[:, 1:].clone()
    if random.random() < 0.5:
        pixels, boxes[:, 0] = pixels.flip(-1), 1 - boxes[:, 0]
    boxes = box_convert(boxes, "cxcywh", "xyxy") * torch.tensor([pixels.shape[2], pixels.shape[1]] * 2)
    return pixels / 255, {"boxes": boxes, "labels": rows[:, 0].long()}


def train(job: Job) -> None:
    """It spends none of its time on validation."""
    model, examples = build(job).train(), [read_example(job, image) for image in job.images("train")]
    optimizer, began = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True), job.elapsed
    stream = (example for _ in itertools.count() for example in random.sample(examples, len(examples)))
    while (progress := (job.elapsed - began) / (job.seconds - began)) < 1:
        optimizer.param_groups[0]["lr"] = (
            _RATE * min(1, progress / _WARM_UP_SHARE) * (1 + math.cos(math.pi * progress)) / 2
        )
        images, targets = zip(*(mirrored_at_random(*next(stream)) for _ in range(_BATCH_SIZE)), strict=True)
        loss = sum(model(list(images), list(targets)).values())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimizer.step()
        print(f"{job.elapsed:.0f} s: loss {loss.item():.3f}", flush=True)
        if job.is_moment_to_keep:
            torch.save(model.state_dict(), job.keep())
    torch.save(model.state_dict(), job.keep())


def load(job: Job, weights: Path) -> Detect:
    model = build(job).eval()
    model.load_state_dict(torch.load(weights))

    @torch.inference_mode()
    def detect(image: Path):
        found = model([read(image) / 255])[0]
        return zip(*(found[name].tolist() for name in ("boxes", "scores", "labels")), strict=True)

    return detect


if __name__ == "__main__":
    torch.set_num_threads(CORES)
    torch.manual_seed(0)
    random.seed(0)
    job = Job(moments=(0.5,))
    train(job)
    job.write_detections(lambda weights: load(job, weights))
