# contrastive search input=features.npz [checkpoint=RUN query=IMAGE_OR_TEXT]
defaults: [probe, _self_]

input: null # the output of `contrastive embed`, or a .npy matrix
query: null # an image, a folder, a text, an id, or a .txt, .npz or .npy; null finds the closest pairs
tower: null # query or key; by default, the tower of a pairs run that can read the query
top: null # 10 matches for each query, or 1,000 pairs
min_similarity: null # leave out matches below this cosine
nearest_only: false # without a query, pair each item only with its nearest neighbour
output: hits.csv # the page is written beside it, as .html
