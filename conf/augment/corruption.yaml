# Bahri et al. 2022 (SCARF): some values are replaced by those of other rows.
defaults: [dropout, _self_]

kinds: [vector, row]
steps:
  corrupt:
    _target_: contrastive.augment.Corruption
    p: ${recipe.corruption}
