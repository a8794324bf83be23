# contrastive finetune checkpoint=RUN data=folder data.root=DIR
defaults: [_saved, _self_]

labels_per_class: null # a number such as 5, or a share such as 0.1; null uses every label
samples_per_class: null
