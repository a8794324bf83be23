# Shared by the commands that start from a saved model.
defaults: [train, _self_]

checkpoint: null # a run folder, checkpoint or export
tower: null # for a run on pairs: query or key; null is the one that reads the data

evaluation:
  suspect_labels: true # list the labels that cross-validated probes dispute
