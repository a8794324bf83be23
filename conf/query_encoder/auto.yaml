# The default for the column's kind: `encoder` for images, MiniLM for texts, mlp for vectors, ids.
freeze: auto # none, norms, all, or a number of leading blocks
lr_scale: auto # the backbone's share of optimizer.lr
