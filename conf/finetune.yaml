# contrastive finetune checkpoint=RUN data=folder data.root=DIR
defaults: [_saved, _self_]

labels_per_class: null # a number such as 5, or a share such as 0.1; null uses every label

epochs: 10
batch_size: 32
samples_per_class: null
evaluation: {baselines: false} # the linear probe of the start is always scored

recipe:
  views: 1
  adamw_lr: 1e-3 # chosen on held-out training images of EuroSAT
  mild_crop: [0.7, 1.0] # a label holds for the whole image, and may depend on its colours
  mild_jitter: 0.0
  mild_grayscale: 0.0
  corruption: 0.0 # a replaced value may change the class
