# @package _global_
# For texts: the mean of the tokens' vectors.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.static_encoder
  name: ${default:} # any text model gives its tokenizer and token table
  pretrained: true # false starts the table at random
  width: null # null is the table's; less keeps its leading singular directions
  max_length: null # tokens that count; null is 512, or a static model's own
  dropout: ${default:} # the chance that training leaves a token out
