# A part of each sound, at another speed and pitch, through another microphone, over noise.
defaults: [dropout, _self_]

kinds: [audio]
steps:
  crop: # longest is in frames, of which there are 50 a second
    {_target_: contrastive.augment.TimeCrop, least: 0.7, stretch: 1.3, warp: 0.25, longest: 40}
  warp: {_target_: contrastive.augment.BandWarp, shift: 2.0, scale: 0.08}
  equalize: {_target_: contrastive.augment.Equalizer, decibels: 6.0, contrast: 0.25}
  noise: {_target_: contrastive.augment.BackgroundNoise, near: 25.0, far: 70.0}
