"""Judging an encoder by its frozen features."""

from contrastive.evaluation.accuracy import few_shot_probe, knn_probe, linear_probe
from contrastive.evaluation.retrieval import label_retrieval, retrieval_metrics

__all__ = ["few_shot_probe", "knn_probe", "label_retrieval", "linear_probe", "retrieval_metrics"]
