defaults: [torchvision, _self_]

name: resnet50
stem: auto
