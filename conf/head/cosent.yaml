# For pairs with data.columns.score.
_target_: contrastive.heads.CoSENT
temperature: 0.3 # chosen on validation pairs of STS-B
learn_temperature: false
