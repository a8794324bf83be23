defaults: [train, _self_]

checkpoint: null # a run folder, checkpoint or export; or give model=
output: encoder.safetensors # or .onnx, or for texts a folder
tower: null # for a run on pairs: query or key
width: null # keep only so many leading columns, as after training with widths
pca: null # reduce the embeddings to so many principal components of the training split of `data`
int8: false # 8-bit weights, in the .onnx file of a text model
