defaults: [probe, _self_]

output: features.npz
