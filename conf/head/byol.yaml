# Regression onto a target, with no negatives. It needs method=byol's predictor and momentum.
_target_: contrastive.heads.BYOLLoss
