# @package _global_
# The defaults for a column of lists of ids. A view leaves out some of a list's ids.
defaults:
  - override /encoder: id_lists
  - override /augment: auto
  - override /optimizer: row_adagrad

recipe:
  projector_hidden: null
