# contrastive density input=features.npz [model=SAVED] [run_dir=OUT]
defaults:
  - _self_
  - energy: mlp
  - density_noise: mixture
  - logger: wandb

input: null # the output of `contrastive embed`, or a .npy matrix
model: null # a saved model or density run to score with, instead of fitting a new one
check_encoder: true # refuse rows that other weights encoded than those of the model's fit
run_dir: null
seed: 0

k: 10 # noise samples per data sample
whiten: true
dimensions: 32 # principal components to keep; the rest are summarised by their norm
polar: null # model direction and log length separately; null does so above `dimensions` columns
held_out: 0.1 # the fraction of rows used for early stopping and diagnostics
batch_size: 256
lr: 0.01
max_steps: 5000
patience: 8 # stop after this many held-out checks, 50 steps apart, without improvement
accelerator: cpu
