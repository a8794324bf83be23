defaults: [train, _self_]

checkpoint: null # a run, checkpoint or export; without one, name a pretrained encoder=
