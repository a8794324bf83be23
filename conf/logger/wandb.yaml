_target_: contrastive.tracking.Wandb
project: contrastive
entity: null
name: null
group: null
tags: []
mode: auto # online when logged in, else offline
pictures: true
user_images: false # true uploads the pictures that show your items or class names
artifact: false # true uploads the trained encoder
