# @package _global_
# One column of a table, of any kind, or rows of several. See docs/kinds.md.
defaults: [_common@data, _self_]

data:
  input: null # the column of items; a list of columns is a row of numbers and categories
  kind: auto # or image, text, vector, id, ids, row, series or audio
  positives: null # a column whose equal values mark positives, neighbours, or none for views; null is views, but for texts neighbours
  within: null # rows are positives only if their times differ by at most this much
  columns: # column names; null looks for the common ones of label and split, and none ignores one
    label: null # the column of classes, or a list of one-hot columns
    split: null # the column that says train, validation or test
    group: null # a column, such as a patient id, whose rows must stay in one split
    time: null # numbers or dates; without a group, the latest rows are held out
    score: null # a number for each row
    id: null # your own name for each row, which embed, predict and search then use
  image_dir: null # the folder that paths are relative to; null is the table's folder
  unknown_labels: null # values that mean "no label"; null is NA, -1 and similar
  shuffle_window: null # for shards: the number of samples that are shuffled together
  encoding: null # of a text file, such as cp1253; null is UTF-8
  na_filter: auto # whether NA, null and similar are missing items; auto is true, unless the kind is set to text
  source:
    _target_: contrastive.data.TableItems
    root: ${data.root}
    input: ${data.input}
    kind: ${data.kind}
    positives: ${data.positives}
    within: ${data.within}
    columns: ${data.columns}
    labels: ${data.labels}
    image_dir: ${data.image_dir}
    unknown_labels: ${data.unknown_labels}
    cache_dir: ${data.cache_dir}
    shuffle_window: ${data.shuffle_window}
    encoding: ${data.encoding}
    na_filter: ${data.na_filter}
