# Bahri et al. 2022 (SCARF): some values are replaced by those of other rows.
defaults: [dropout, _self_]

kinds: [vector, row]
steps:
  corrupt:
    _target_: contrastive.augment.Corruption
    p: ${oc.select:recipe.corruption,0.3}
