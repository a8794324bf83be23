# Gao et al. 2021 (SimCSE): the views differ only by the encoder's own dropout.
_target_: contrastive.augment.ItemViews
count: ${recipe.views} # views of each item
steps: {}
