# Three terms, with these weights, and no negatives.
_target_: contrastive.heads.VICRegLoss
invariance: ${default:}
variance: ${default:}
covariance: ${default:}
