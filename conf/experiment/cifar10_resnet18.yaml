# @package _global_
# SimCLR on CIFAR-10 for one GPU, with the settings that its authors publish with their code.
# Not yet reproduced: nobody has run this in full.
defaults:
  - override /data: cifar10
  - override /encoder: resnet18
  - override /augment: cifar
  - override /optimizer: lars

recipe:
  image_size: 32
  epochs: 1000
  batch_size: 512
  lars_lr: 2.0 # 1.0 for each 256 images
  warmup: 0.01 # 10 epochs
  temperature: 0.5
  noise_size: 4096
  projector_hidden: [512]
  projector_width: 128
