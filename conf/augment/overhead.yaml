# mild, with quarter turns: for satellite, aerial and microscope images, which have no up.
defaults: [mild, _self_]

steps:
  turn: {_target_: contrastive.augment.QuarterTurn}
