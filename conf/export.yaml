defaults: [train, _self_]

checkpoint: ???
output: encoder.safetensors # or .onnx, or for texts a folder
tower: null # for a run on pairs: query or key
