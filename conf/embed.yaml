defaults: [probe, _self_]

output: features.npz
tower: null # for a run on pairs: query or key
