model_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: validation/loss
  mode: min
  save_top_k: 1
  save_on_train_epoch_end: false # save after each validation instead
  filename: epoch{epoch}-step{step}
  auto_insert_metric_name: false # Hydra cannot parse an = in a path
