# boxwright train --config recipes/coco2017_12.yaml coco path/to/coco
# Not run at full scale: its time and mAP are unknown.
format: coco
image_size: 640x640
max_detections: 100
weights: imagenet  # the default start has seen COCO
backbone: resnet50
width: 256
n_stage: 5
epochs: 12
patience: 12
batch_size: 16
lr: 0.001
precision: mixed_float16
checkpoint_steps: 1000
