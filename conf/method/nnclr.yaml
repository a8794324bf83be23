# Dwibedi et al. 2021: each view is replaced by its nearest neighbour among recent embeddings.
pairing:
  _target_: contrastive.methods.NearestNeighbour
  support_size: ${recipe.noise_size}
predictor:
  _target_: contrastive.encoders.MLP
  _partial_: true
  hidden: [256]
