_target_: pytorch_lightning.loggers.MLFlowLogger
experiment_name: contrastive
run_name: null # null is the name of the run's folder
tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,'sqlite:///mlflow.db'}
artifact_location: null
tags: null
