# A part of each series, at another speed and gain.
defaults: [dropout, _self_]

kinds: [series]
steps:
  crop: {_target_: contrastive.augment.TimeCrop, least: 0.5, stretch: 1.2, warp: 0.0, longest: 256}
  jitter: {_target_: contrastive.augment.Jitter, gain: 0.2, offset: 0.0, noise: 0.0}
