# A run from pretrained weights has this already.
best_checkpoint:
  _target_: contrastive.training.callbacks.BestCheckpoint
  measure: null # under validation/, and more is better; null is knn_top1, or ndcg_at_10 for pairs
