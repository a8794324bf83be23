# A part of each sound, at another speed and pitch, through another microphone, over noise.
defaults: [dropout, _self_]

kinds: [audio]
steps:
  crop:
    _target_: contrastive.augment.spectrogram_crop
    least: ${default:}
    stretch: ${default:}
    warp: ${default:}
    longest: ${default:} # in frames, of which there are 50 a second
  warp:
    _target_: contrastive.augment.BandWarp
    shift: ${default:}
    scale: ${default:}
  equalize:
    _target_: contrastive.augment.Equalizer
    decibels: ${default:}
    contrast: ${default:}
  noise:
    _target_: contrastive.augment.BackgroundNoise
    near: ${default:}
    far: ${default:}
