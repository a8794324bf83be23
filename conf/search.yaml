# contrastive search input=features.npz [checkpoint=RUN query=IMAGE_OR_TEXT]
defaults: [_saved, _self_]

input: null # the output of `contrastive embed`, or a .npy matrix
# a file, folder, text or id, a .txt, .npz or .npy file, or a table such as queries.jsonl; null finds the closest pairs
query: null
data:
  encoding: null # of a file of queries, such as cp1253; null is UTF-8
top: null # null is 10 matches per query, or without a query each item with its nearest
min_similarity: null # drop matches below this cosine similarity
min_probability: null # after a run on pairs: drop matches less likely than this to be right
nearest_only: false # without a query, pair each item only with its nearest neighbour
check_encoder: true # refuse a collection that other weights or settings encoded
output: hits.csv # an HTML page with the same name is written next to it
