"""Labelling new items with a run's saved linear probe."""

from contrastive.predict.classifier import Classifier, Predictions
from contrastive.predict.saving import load_classifier

__all__ = ["Classifier", "Predictions", "load_classifier"]
