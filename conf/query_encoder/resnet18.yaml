defaults: [torchvision, _self_]

name: resnet18
stem: auto
