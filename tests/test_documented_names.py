"""The Python names that the README and the hand-written pages of a release show keep working."""

from pkgutil import resolve_name

import pytest

DOCUMENTED = {
    "contrastive": """NCE InfoNCE Head Head.loss Head.paired Head.solve ContrastiveModule
        ContrastiveModule.extra_losses ImageDataModule PairDataModule PairDataModule.training_items
        TableDataModule TableDataModule.training_items load_encoder Modality Modality.recognise
        Modality.item Modality.steps Modality.collate Modality.encoder Modality.contents
        Modality.warnings Modality.raw_features Modality.column Modality.pictures
        Modality.views_pictures Modality.thumbnail""",
    "contrastive.augment": """Affine CenterCrop ColorJitter Erase Flip GaussianBlur GaussianNoise
        Grayscale ItemViews Operation Operation.apply QuarterTurn ResizedCrop Solarize Views""",
    "contrastive.data": "BadCell Catalogue.read Folder Shards TorchDataset load_data read_image",
    "contrastive.density": "FitWarning GaussianEnergy MLPEnergy NCEDensity",
    "contrastive.devices": "to_device",
    "contrastive.encoders": """AudioEncoder Encoder Encoder.adapt IdEncoder IdListEncoder
        ItemEncoder MLP PixelFormat RowEncoder.fitted SeriesEncoder.fitted
        VectorEncoder.standardizing from_timm from_torchvision from_transformers hybrid_encoder
        small_cnn static_encoder text_encoder with_pca""",
    "contrastive.evaluation": "few_shot_probe knn_probe label_retrieval linear_probe "
    "retrieval_metrics",
    "contrastive.evaluation.mining": "mine_negatives",
    "contrastive.heads": """Decoupled InfoNCE Problem Problem.with_hard_negatives Rows.cat Rows.tag
        Sigmoid masked_logsumexp masked_mean paired_problem""",
    "contrastive.methods": "AllViews NearestNeighbour Paired Pairing QueryKey",
    "contrastive.noise": "Bank InBatch Noise.allocate Noise.store Noise.supply Queue",
    "contrastive.precision": "auto_precision",
    "contrastive.predict": "load_classifier",
    "contrastive.search": "closest_pairs nearest read_embeddings",
    "contrastive.seeds": "derive_seed",
    "contrastive.training.callbacks": """AutoMicroBatch BestCheckpoint CompileEncoders Diagnostics
        FinalEvaluation HealthWarnings NaNGuard PeriodicCheckpoint Report RunRecorder SpeedMonitor
        StopOnSignal TF32""",
    "contrastive.training.muon": "Muon",
    "contrastive.training.optimizers": "LARS WarmupCosine",
    "contrastive.training.sparse": "RowAdagrad",
}


@pytest.mark.parametrize("module", DOCUMENTED)
def test_a_documented_name_can_be_imported(module):
    for name in DOCUMENTED[module].split():
        assert callable(resolve_name(f"{module}:{name}")), name
