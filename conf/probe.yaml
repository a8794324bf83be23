defaults: [train, _self_]

checkpoint: null # a run folder, checkpoint or export; if null, choose a pretrained encoder=
