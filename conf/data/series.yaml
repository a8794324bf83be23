# @package _global_
# Time series: .ts or .tsv files, an .npz of (N, channels, time), or tables of steps.
# See docs/guides/series.md.
defaults: [_common@data, _self_]

data:
  kind: series
  input: null # the array of an .npz, or a table's channels; null is all columns of numbers
  window: null # for a table: the steps in one item
  stride: null # the steps from one window to the next; null is half a window
  interval: auto # the time between steps, to which recordings are resampled; none keeps the rows
  min_steps: 1 # a recording shorter than a window is one item if it has so many; null is none
  positives: null # a column or array whose equal values mark positives, or neighbours; null is views
  within: null # windows are positives only if their times, or else steps, differ by at most this
  columns: # column or array names; null looks for the common ones of label and split
    label: null
    split: null # says train, validation or test
    group: null # such as a subject or a machine: no window spans two, and each stays in one split
    time: null # numbers or dates, which order the rows
    score: null
    id: null
  unknown_labels: null # values that mean "no label"; null is NA, -1 and similar
  encoding: null # of a table, such as cp1253; null is UTF-8
  source:
    _target_: contrastive.data.SeriesItems
    root: ${data.root}
    input: ${data.input}
    window: ${data.window}
    stride: ${data.stride}
    interval: ${data.interval}
    min_steps: ${data.min_steps}
    positives: ${data.positives}
    within: ${data.within}
    columns: ${data.columns}
    labels: ${data.labels}
    unknown_labels: ${data.unknown_labels}
    encoding: ${data.encoding}
