defaults: [auto, _self_]

_target_: contrastive.encoders.from_timm
image_size: auto # auto is data.image_size
name: ???
pretrained: false
weights: null # a state dict in a .pth or .safetensors file
