# contrastive recommend checkpoint=RUN [data.root=NEWER_LOG]
defaults: [_saved, _self_]

top: 10 # items for each user
output: recommendations.csv
