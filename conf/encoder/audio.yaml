# @package _global_
# For sounds of any rate and length: a log-mel spectrogram, then convolutions over time.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.AudioEncoder
  bands: 48
  highest: 8000 # Hz
  max_seconds: 30 # the rest of a longer sound is not heard
  widths: [96, 96, 96, 96] # each level runs at half the rate of the one before
  kernel: 3
