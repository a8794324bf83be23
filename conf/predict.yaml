# contrastive predict checkpoint=PROBED data=folder data.root=DIR
defaults: [probe, _self_]

output: labels.csv # an HTML page with the same name is written next to it
