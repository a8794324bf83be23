# @package _global_
# Wang et al. 2021: MoCo, and the same contrast between positions of the two feature maps.
defaults:
  - moco
  - _self_

module:
  _target_: contrastive.training.densecl.DenseCL
  weight: ${default:} # of the dense loss; 1 is the paper's equal shares
  temperature: ${default:} # of the dense loss
  queue_size: ${recipe.noise_size}
  hidden: ${default:} # the dense projector's widths
  out_width: ${default:}
