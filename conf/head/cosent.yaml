# For pairs with data.columns.score.
_target_: contrastive.heads.CoSENT
temperature: ${default:} # chosen on validation pairs of STS-B
learn_temperature: false
