_target_: contrastive.tracking.TensorBoard
user_images: true
