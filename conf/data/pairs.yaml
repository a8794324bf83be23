# @package _global_
# A table of pairs: images and captions, questions and answers, users and items.
defaults:
  - _common@data
  - /query_encoder: auto
  - /key_encoder: auto
  - _self_
  - override /method: pairs
  - override /encoder: plain_cnn # for a tower of images

data:
  query: null # the name of the query column
  key: null # the name of the column that holds each query's positive
  negatives: null # a column of hard negatives
  corpus: null # a table of more keys, against which queries are ranked too
  min_score: null # rows with a lower score are no matches
  below_min_score: auto # such rows are hard negatives, or skip; auto skips them if the queries are users
  columns: # column names; only split is looked for, and none ignores it
    label: null # the column of classes, or a list of one-hot columns
    split: null # the column that says train, validation or test
    group: null # a column, such as a patient id, whose rows must stay in one split
    time: null # numbers or dates; without a group, the latest rows are held out
    score: null # a number for each row
    id: null # your own name for each row, which embed, predict and search then use
  unknown_labels: null # values that mean "no label"; null is NA, -1 and similar
  encoding: null # of a text file, such as cp1253; null is UTF-8
  na_filter: auto # whether NA, null and similar are missing items; auto is true, unless the kind is set to text
  match_copies: true # items with the same content, such as the same tokens, are one item
  query_kind: auto # or image, text, vector, id, ids, series or audio
  key_kind: auto
  history: false # the query is a user, who is read as the list of their earlier keys
  features: null # a column that describes each key, which is an id: a text or a vector
  features_kind: auto
  latest_features: false # an id whose rows have different features gets those of its last row
  catalogue: null # the table that has that column, with a row for each item; null is data.root
  catalogue_id: null # its column of ids; null is the name in data.key
  max_queries: auto # score a sample of this many; auto is 2,000 or more, and null is all
  log_q: auto # correct scores for each item's popularity; auto does so for id columns
  image_dir: null # the folder that image paths are relative to; null is the table's folder
  shuffle_window: null # for shards: the number of samples that are shuffled together

# Use one encoder for both columns. auto does so if they are of the same kind (except ids), unless
# key_encoder differs from query_encoder.
share_towers: auto

# One per tower. auto is a linear layer, or no projector if neither encoder reads images, their
# widths are equal and at least one of them trains.
projector:
  dropout: ${recipe.projector_dropout} # only for pairs
  standardize: ${recipe.projector_standardize} # only for pairs
