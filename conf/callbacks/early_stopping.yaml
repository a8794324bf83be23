early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: validation/loss
  mode: min
  patience: 5 # validations without improvement
  min_delta: 0.0
  check_on_train_epoch_end: false # check after each validation instead
