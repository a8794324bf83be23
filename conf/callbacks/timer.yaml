timer:
  _target_: pytorch_lightning.callbacks.Timer
  duration: ??? # DD:HH:MM:SS, over all the parts of a resumed run
