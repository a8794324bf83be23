# @package _global_
# For sounds of any rate and length: a log-mel spectrogram, then convolutions over time.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.AudioEncoder
  bands: ${default:}
  highest: ${default:} # Hz
  max_seconds: ${default:} # the rest of a longer sound is not heard
  widths: ${default:} # each level runs at half the rate of the one before
  kernel: ${default:}
