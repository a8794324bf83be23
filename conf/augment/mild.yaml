# For small networks and short runs, which learn faster from larger crops.
defaults: [cifar, _self_]

steps:
  crop: {scale: [0.3, 1.0]}
