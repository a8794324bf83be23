defaults: [_saved, _self_]

output: features.npz
width: null # keep only so many leading columns, as after training with widths
