# Only resizes and centre-crops. For pairs, where the other column supplies the positive.
defaults: [_views, _self_]

steps: {}
