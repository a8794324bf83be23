# @package _global_
defaults: [_common@data, _self_]

data:
  columns: # column names; null looks for the common ones
    path: null # the column of paths, file names, or file names without an extension
    label: null # the column of classes, or a list of one-hot columns
    split: null # the column that says train, validation or test
    group: null # a column, such as a patient id, whose rows must stay in one split
    time: null # numbers or dates; without a group, the latest rows are held out
    score: null # a number for each row
    id: null # your own name for each row, which embed, predict and search then use
  image_dir: null # the folder that paths are relative to; null is the table's folder
  unknown_labels: null # values that mean "no label"; null is NA, -1 and similar
  encoding: null # of a text file, such as cp1253; null is UTF-8
  source:
    _target_: contrastive.data.ImageTable
    root: ${data.root}
    labels: ${data.labels}
    columns: ${data.columns}
    image_dir: ${data.image_dir}
    unknown_labels: ${data.unknown_labels}
    encoding: ${data.encoding}
