# Two towers, as in CLIP (Radford et al. 2021). data=pairs chooses it.
pairing:
  _target_: contrastive.methods.Paired
  symmetric: ${oc.select:recipe.symmetric,true} # false: queries pick out keys, but not the reverse
momentum: null # the decay of a momentum (EMA) encoder for the targets, such as 0.99
