# @package _global_
# SimCLR on CIFAR-10 for one GPU, with the settings that its authors publish with their code.
# Not yet reproduced: nobody has run this in full.
defaults:
  - override /data: cifar10
  - override /encoder: resnet18
  - override /augment: cifar
  - override /optimizer: lars

projector:
  final_batch_norm: true

recipe:
  image_size: 32
  epochs: 1000
  batch_size: 512
  # 1.0 for each 256 images of all devices
  lars_lr: ${linear_scaling:1.0,${batch_size},${trainer.devices},${trainer.num_nodes}}
  warmup: ${warmup_epochs:10,${epochs}}
  zero_init_residual: true
  temperature: 0.5
  noise_size: 4096
  projector_hidden: [512]
  projector_width: 128
