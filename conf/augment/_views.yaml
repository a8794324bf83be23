# Settings shared by all augmentation pipelines. Set a step to null to remove it.
_target_: contrastive.augment.Views
size: ${data.image_size}
shrink: ${recipe.shrink} # below 1, train on views smaller than data.image_size
count: ${recipe.views} # full-size views of each image
per_view: [] # one entry per view, with steps that replace or are appended to `steps`
small_count: 0 # extra small views of each image (multi-crop)
small_size: null # null is half the size of the full views
small_steps: {} # steps that replace or are appended to `steps` for the small views
