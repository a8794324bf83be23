# A part of each sound, at another speed and pitch, through another microphone, over noise.
defaults: [dropout, _self_]

kinds: [audio]
steps:
  crop: # longest is in frames, of which there are 50 a second
    {_target_: contrastive.augment.TimeCrop, least: 0.7, stretch: 1.3, warp: 0.25, longest: 40}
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
