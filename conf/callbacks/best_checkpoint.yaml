# Chooses the run's weights. Every run has it; name it to choose by another measure.
best_checkpoint:
  _target_: contrastive.training.callbacks.BestCheckpoint
  measure: null # the validation metric to maximise; null is the task's, such as knn_top1
