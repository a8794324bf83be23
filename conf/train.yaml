# Later entries beat earlier ones, and the command line beats all. Methods, data sets and
# experiments choose parts, and set defaults under `recipe`. Each part reads only the keys that it
# uses, so no setting leaks into a part that was swapped in.
defaults:
  - _self_
  - head: infonce
  - noise: in_batch
  - encoder: small_cnn
  - augment: simclr
  - optimizer: adamw
  - logger: wandb
  - callbacks: null
  - method: simclr
  - data: digits
  - experiment: null

epochs: ${oc.select:recipe.epochs,100}
batch_size: ${oc.select:recipe.batch_size,256} # on each device
samples_per_class: auto # class-balanced batches; auto is for supcon on many classes, null is never
# Encode so many items at a time; the gradient is still the whole batch's. null is all at once, and
# so is auto, unless they would not fit in memory.
micro_batch_size: auto
compile: false # run the backbone through torch.compile
tf32: true # on CUDA, float32 matrix products of training steps use the tensor cores
seed: 0
run_dir: null # a new folder under runs/
resume: false
init_from: null # a run, checkpoint or export whose encoder this run starts from
recorded_splits: true # keep the splits of the run in init_from or checkpoint, on the same data
objective: auto # what a sweep's job returns
checkpoint_minutes: 10

projector:
  _target_: contrastive.encoders.MLP
  _partial_: true
  hidden: ${oc.select:recipe.projector_hidden,[256]}
  out_width: ${oc.select:recipe.projector_width,64}
  batch_norm: true
  final_batch_norm: false

schedule:
  _target_: contrastive.training.optimizers.WarmupCosine
  warmup: ${oc.select:recipe.warmup,0.1} # a share of the run
  final: 0.0 # a share of optimizer.lr

trainer: # Lightning's flags; add others with a +
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: ${oc.select:recipe.precision,auto} # auto is bf16-mixed where the hardware has it
  max_steps: -1 # stops early; the schedule still follows epochs
  log_every_n_steps: 10

callbacks: {} # Lightning callbacks by name, each with a _target_; the run adds its own

monitor:
  every_n_steps: null # steps between validations; null is every few epochs, and 0 is never
  pictures: true

evaluation:
  baselines: ${oc.select:recipe.baselines,true} # also probe the untrained encoder and raw pixels

recipe:
  photo_size: 64 # what data.image_size=auto gives; larger encoders raise it
