defaults: [train, _self_]

output: views.png
