defaults: [train, _self_]

checkpoint: null # a run folder, checkpoint or export; if null, choose a pretrained encoder=
tower: null # for a run on pairs: query or key; null is the one that reads the data

evaluation:
  suspect_labels: true # for `probe`: list the labels that cross-validated probes dispute
