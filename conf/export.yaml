defaults: [train, _self_]

checkpoint: ???
output: encoder.safetensors # or .onnx
tower: null # query or key, for a run on pairs; a text tower's output may be a folder
