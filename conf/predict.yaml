# contrastive predict checkpoint=PROBED data=folder data.root=DIR
defaults: [probe, _self_]

output: labels.csv # the page is written beside it, as .html
