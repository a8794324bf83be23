defaults: [_saved, _self_]

pca: null # first reduce the embeddings to so many principal components of the training split
