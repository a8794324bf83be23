# In the defaults list, later entries override earlier ones, and the command line overrides all.
# ${recipe.KEY} is a value of contrastive/recipe.py, which a preset may change under `recipe`.
# ${default:} is the default in the signature of the _target_ beside it.
defaults:
  - _self_
  - _recipe # its values, and the head, optimizer, encoder and augment that it chooses
  - noise: in_batch
  - logger: wandb
  - callbacks: null
  - method: simclr
  - data: digits
  - modality: null # a file of yours that is named after the data's kind
  - experiment: null

epochs: ${recipe.epochs} # the length of the run and of its schedules
batch_size: ${recipe.batch_size} # per device
samples_per_class: auto # class-balanced batches; auto is for supcon with many classes, null is off
# Encode this many items at a time. Training still gets the whole batch's gradient; there, null
# never splits a batch, and auto does only if it would not fit in memory.
micro_batch_size: auto
compile: false # run the backbone through torch.compile
tf32: true # on CUDA, use TensorFloat-32 for float32 matrix products in training steps
seed: 0 # seeds new weights, and all sampling but that of the splits
run_dir: null # null is a new folder under runs/
resume: false # continue the run in run_dir
init_from: null # a run folder, checkpoint or export to load the encoder from
model: null # a published model by name or folder, exactly as its own library runs it
teacher: null # a model or a run, whose similarities are the targets; for pairs also a cross-encoder
neighbours: ${recipe.neighbours} # with data.positives=neighbours: of how many nearest a positive is one
prompts: {query: auto, key: auto} # put before each text; auto is the model's own, null is none
widths: null # Matryoshka widths, as in [384,128,32]: so many leading columns are an embedding too
recorded_splits: true # on the same data, reuse the splits of the run in init_from or checkpoint
objective: auto # the metric that each job of a sweep returns
checkpoint_minutes: 10 # minutes between checkpoints
plugins: [] # modules to import, such as one that defines a kind of item

module:
  _target_: contrastive.ContrastiveModule # or a subclass, with arguments such as +module.weight=2

distillation: # with a teacher
  temperature: ${recipe.teacher_temperature} # the targets are softmax(its scores / temperature)
  weight: ${recipe.teacher_weight} # for pairs: its share of the target; the rest is on the pair's own key
  image_size: auto # for a published model: its own, but at most three times that of the images

projector:
  _target_: contrastive.encoders.MLP
  _partial_: true
  hidden: ${recipe.projector_hidden} # hidden widths; [] is one linear layer, and null is no projector
  out_width: ${recipe.projector_width}
  batch_norm: true
  final_batch_norm: false

schedule:
  _target_: contrastive.training.optimizers.WarmupCosine
  warmup: ${recipe.warmup} # a fraction of the run
  final: ${default:} # the final learning rate, as a fraction of optimizer.lr

trainer: # arguments of Lightning's Trainer
  accelerator: auto # or cpu, cuda or mps
  devices: 1 # one process for each
  num_nodes: 1
  # auto is bf16-mixed if the hardware supports it, else 16-mixed on CUDA, else 32-true
  precision: ${recipe.precision}
  max_steps: -1 # stop early; the learning rate schedule still spans epochs
  log_every_n_steps: 10 # add Lightning's other flags as in +trainer.gradient_clip_val=1

callbacks: {} # extra Lightning callbacks by name, each with a _target_

monitor:
  every_n_steps: null # steps between validations; null is every few epochs, and 0 is never
  pictures: true # draw the figures of the report

evaluation:
  baselines: ${recipe.baselines} # also probe the untrained encoder and raw inputs
  layers: null # also probe these layers of the backbone: all, or a list of names
  shots: null # also measure the accuracy with so many labels a class, as in [1,5,20]
  knn: 20 # how many neighbours vote
  probe: null # a scikit-learn estimator as one more probe, as in {_target_:sklearn.svm.SVC}
  # For the probabilities of `search`: the share of queries that will have no answer to find.
  answers_removed: 0.5
