# boxwright train --config recipes/voc2007_fast.yaml voc path/to/VOCdevkit/VOC2007
# 60 minutes on two CPU cores. Its last weights have an mAP of 0.674 on the test images, by voc07.
format: voc
preset: fast
time_limit: 60
image_size: 416
lr: 0.003  # as in its pretraining; the preset's higher rate was chosen for runs of minutes
train_split: trainval
val_fraction: 0.04  # so that the test images choose nothing
