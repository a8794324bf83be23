"""Judging an encoder by its frozen features."""

from contrastive.evaluation.accuracy import few_shot_probe, knn_probe, linear_probe

__all__ = ["few_shot_probe", "knn_probe", "linear_probe"]
