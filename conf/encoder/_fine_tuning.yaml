# Settings shared by all encoders. For pretrained weights, auto freezes BatchNorm's statistics and
# lowers the learning rate; see docs/encoders.md.
weights: null # a state dict to start from, in a .pth or .safetensors file
freeze: auto # or none, norms (BatchNorm's statistics), all, a number of leading blocks, or for texts adapter
lr_scale: auto # multiplies optimizer.lr for the backbone
