timer:
  _target_: pytorch_lightning.callbacks.Timer
  duration: ??? # DD:HH:MM:SS; includes the time before any resume
