# For pairs with data.columns.score.
_target_: contrastive.heads.CoSENT
temperature: 0.05
learn_temperature: false
