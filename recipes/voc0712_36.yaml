# boxwright train --config recipes/voc0712_36.yaml voc path/to/VOCdevkit
# Not run at full scale: its time and mAP are unknown.
format: voc
train_split: 2007/trainval+2012/trainval
val_split: 2007/test  # the usual benchmark; it also picks the epoch, so report the last epoch's mAP
protocol: voc07
image_size: 512x512
weights: imagenet  # published results start from ImageNet
backbone: resnet50
width: 256
n_stage: 5
epochs: 36
patience: 36
batch_size: 16
lr: 0.001
precision: mixed_float16
checkpoint_steps: 1000
