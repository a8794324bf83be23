# A part of each series, at another speed and gain.
defaults: [dropout, _self_]

kinds: [series]
steps:
  crop:
    _target_: contrastive.augment.TimeCrop
    least: ${default:}
    stretch: ${default:}
    warp: ${default:}
    longest: ${default:}
  jitter:
    _target_: contrastive.augment.Jitter
    gain: ${recipe.gain}
    offset: ${default:}
    noise: ${default:}
