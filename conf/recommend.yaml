# contrastive recommend checkpoint=RUN [data.root=NEWER_LOG]
defaults: [probe, _self_]

top: 10 # items for each user
output: recommendations.csv
