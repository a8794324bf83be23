defaults: [probe, _self_]

output: features.npz
tower: null # query or key, for a run on pairs
