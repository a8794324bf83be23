# Khosla et al. 2020: all views of all images of a class attract.
pairing:
  _target_: contrastive.methods.AllViews
  use_labels: true
