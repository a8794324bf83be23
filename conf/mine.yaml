# contrastive mine checkpoint=RUN output=mined.jsonl
defaults: [_saved, _self_]

negatives: 5 # for each training pair
margin: 0.05 # a negative's cosine is at least this far below the positive's; null keeps any
output: mined.jsonl # the training rows, with the rest in mined.collection; or one folder for all
