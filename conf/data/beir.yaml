# @package _global_
# A folder with corpus.jsonl, queries.jsonl and qrels/{train,dev,test}.tsv.
defaults: [pairs, _self_]

data: {query: query, key: document, query_kind: text, key_kind: text, max_queries: null}
