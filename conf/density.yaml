# contrastive density input=features.npz [model=SAVED] [run_dir=OUT]
defaults:
  - _self_
  - energy: mlp
  - density_noise: mixture
  - logger: wandb

input: null # the output of `contrastive embed`, or a .npy matrix
model: null # score with this saved density, or density run, and fit nothing
run_dir: null
seed: 0

k: 10 # noise samples for each data sample
whiten: true
dimensions: 32 # principal components that are modelled one by one
polar: null # model direction and log length; null does so for rows wider than `dimensions`
held_out: 0.1
batch_size: 256
lr: 0.01
max_steps: 5000
patience: 8 # checks of the held-out loss without progress, 50 steps apart
accelerator: cpu
