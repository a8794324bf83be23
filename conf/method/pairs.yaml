# Two towers, as in CLIP (Radford et al. 2021). data=pairs selects this method.
pairing:
  _target_: contrastive.methods.Paired
  symmetric: ${recipe.symmetric} # false uses only the query-to-key loss
momentum: null # the decay of a momentum (EMA) encoder for the targets, such as 0.99
