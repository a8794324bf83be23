# Only resizes and centre-crops. For pairs, where the other column supplies the positive.
defaults: [_views, _self_]

shrink: 1.0 # these views show the whole image, as evaluation does
steps: {}
