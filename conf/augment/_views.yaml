# What every set of views has. A step set to null is left out.
_target_: contrastive.augment.Views
size: ${data.image_size}
shrink: ${oc.select:recipe.shrink,1.0} # below 1, views are smaller than the images evaluated
count: ${oc.select:recipe.views,2}
per_view: [] # steps that replace or follow `steps`, for the first view, the second, ...
small_count: 0 # multi-crop
small_size: null # half of size
small_steps: {}
