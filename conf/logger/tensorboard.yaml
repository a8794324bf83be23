_target_: contrastive.tracking.TensorBoard
user_images: false # true adds the pictures that show your items or class names
