_target_: contrastive.tracking.Wandb
project: contrastive
entity: null
name: null
group: null
tags: []
mode: auto # online when logged in, else offline
pictures: true
user_images: true # false does not upload pictures that show your images
artifact: false # true uploads the trained encoder
