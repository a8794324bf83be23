# contrastive predict checkpoint=PROBED data=folder data.root=DIR
defaults: [_saved, _self_]

output: labels.csv # an HTML page with the same name is written next to it
classes: null # names, as in [forest,river], to label by without any examples
template: "{}" # the text for a class, with {} for its name
