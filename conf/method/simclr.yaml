# Chen et al. 2020: each view picks out the other views of its image.
pairing:
  _target_: contrastive.methods.AllViews
