# @package _global_
# The default encoder of the column's kind. For a tower of images, that is `encoder`.

encoder:
  freeze: auto # or none, norms (BatchNorm's statistics), all, or a number of leading blocks
  lr_scale: auto # multiplies optimizer.lr for the backbone
  lora: null # a rank, such as 8: only LoRA adapters train
