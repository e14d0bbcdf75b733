# boxwright train --config recipes/voc2007_resnet50.yaml voc path/to/VOCdevkit/VOC2007
# 60 minutes on two CPU cores. docs/benchmarks.md has its score.
format: voc
backbone: resnet50
time_limit: 60
train_split: trainval
val_fraction: 0.04  # so that the test images choose nothing
