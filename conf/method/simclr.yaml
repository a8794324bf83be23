# Chen et al. 2020: a view's positives are the other views of the same image.
pairing:
  _target_: contrastive.methods.AllViews
