defaults: [train, _self_]

checkpoint: ???
output: encoder.safetensors # or .onnx
