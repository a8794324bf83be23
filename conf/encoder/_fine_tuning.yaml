# What every encoder has. auto is gentler for pretrained weights; see docs/encoders.md.
weights: null # a state dict to start from, in a .pth or .safetensors file
freeze: auto # none; norms, for BatchNorm's statistics; all; or a number of leading blocks
lr_scale: auto # the backbone's share of optimizer.lr
