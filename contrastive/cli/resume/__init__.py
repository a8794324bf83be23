"""Continuing a run, for `resume=true` and for `contrastive resume RUN`.

Both compose a job: the first from the command that began the run, the second from the run's
config.yaml. `settings.continued` then gives that job the settings that the checkpoint recorded,
but for those that the user names, and `check_same_run` refuses any that change the run.
"""
