# A Hugging Face model, for a column of texts or of images.
defaults: [auto, _self_]

_target_: contrastive.cli.towers.transformers_encoder
name: ??? # a model on the Hugging Face Hub, or a local folder
pretrained: true
weights: null # a state dict in a .pth or .safetensors file
pooling: auto # auto is the model's own
max_length: null # texts: in tokens; null is the model's own
dropout: null # texts: null is the model's own
image_size: auto # images: auto is data.image_size
