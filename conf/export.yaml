defaults: [train, _self_]

checkpoint: ???
output: encoder.safetensors # or .onnx
tower: null # for a run on pairs: query or key; a text tower can also be exported to a folder
