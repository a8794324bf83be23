# For encoder=speech: a part of each sound, at another speed and pitch, louder or softer, over noise.
defaults: [dropout, _self_]

kinds: [audio]
steps:
  crop:
    _target_: contrastive.augment.waveform_crop
    least: ${default:}
    stretch: ${default:}
    longest: ${default:} # in samples, of which most models take 16,000 a second
  microphone:
    _target_: contrastive.augment.Microphone
    gain: ${default:}
    tilt: ${default:}
    near: ${default:}
    far: ${default:}
