"""Augmentation of whole batches, on any device, with separate parameters for each image."""
