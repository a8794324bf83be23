# @package _global_
# SimCLR on ImageNet (Chen et al. 2020), for a batch of 4,096 on eight GPUs. Give data.root.
# Not yet reproduced: nobody has run this in full.
defaults:
  - override /data: folder
  - override /encoder: resnet50
  - override /augment: simclr
  - override /optimizer: lars

trainer:
  devices: 8

projector:
  final_batch_norm: true

recipe:
  image_size: 224
  epochs: 100
  batch_size: 512
  # 0.3 for each 256 images of all devices
  lars_lr: ${linear_scaling:0.3,${batch_size},${trainer.devices},${trainer.num_nodes}}
  warmup: ${warmup_epochs:10,${epochs}}
  zero_init_residual: true
  temperature: 0.1
  noise_size: 65536
  projector_hidden: [2048]
  projector_width: 128
  baselines: false
