# Images are only resized and cropped at the centre. For pairs, whose other side is the positive.
defaults: [_views, _self_]

steps: {}
