# Saves the best weights as best.ckpt. Runs from pretrained weights add it automatically.
best_checkpoint:
  _target_: contrastive.training.callbacks.BestCheckpoint
  measure: null # the validation metric to maximise; null is knn_top1, or ndcg_at_10 for pairs
