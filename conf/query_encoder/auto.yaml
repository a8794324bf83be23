# Chosen by the column's kind: `encoder` for images, MiniLM for texts, mlp for vectors, or ids.
freeze: auto # or none, norms (BatchNorm's statistics), all, or a number of leading blocks
lr_scale: auto # multiplies optimizer.lr for the backbone
