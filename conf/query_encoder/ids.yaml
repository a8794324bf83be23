# For a column of ids: a learned row for each id that training sees.
defaults: [auto, _self_]

_target_: contrastive.encoders.IdEncoder
width: ${oc.select:recipe.id_width,64}
init_std: 0.01
