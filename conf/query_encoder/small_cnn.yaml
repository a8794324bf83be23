defaults: [auto, _self_]

_target_: contrastive.encoders.small_cnn
image_size: auto # auto is data.image_size
channels: [32, 64, 128, 128]
strides: [2, 2, 2, 1]
grid: 2
