# @package _global_
defaults:
  - _common@data
  - _self_
  - override /augment: mild

data:
  columns: # the headings, where they are not the usual ones
    path: null # paths, file names or bare ids
    label: null # or a list of one-hot columns
    split: null
    group: null # such as patients, each of which stays in one split
  image_dir: null # where paths start; by default, the table's folder
  unknown_labels: null # the cells that mean no label; by default NA, -1 and the like
  source:
    _target_: contrastive.data.Table
    root: ${data.root}
    labels: ${data.labels}
    columns: ${data.columns}
    image_dir: ${data.image_dir}
    unknown_labels: ${data.unknown_labels}

recipe:
  epochs: ${oc.select:recipe.pretrained_epochs,50}
