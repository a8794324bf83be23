# contrastive evaluate model=NAME data=beir data.root=DIR
defaults: [probe, _self_]

all_rows: false # for pairs: score every row, and not only those that training would hold out
