# Khosla et al. 2020: a view's positives are all other views of images in the same class.
pairing:
  _target_: contrastive.methods.AllViews
  use_labels: true
