"""BatchNorm over the images of all GPUs."""

import sys

from pytorch_lightning.plugins import LayerSync
from torch import nn


class SyncNorms(LayerSync):
    """Lightning's own conversion would drop the activations that timm keeps inside its norms."""

    def apply(self, model: nn.Module) -> nn.Module:
        timm = sys.modules.get("timm")
        convert = (timm.layers if timm else nn.SyncBatchNorm).convert_sync_batchnorm
        modes = {name: module.training for name, module in model.named_modules()}
        model = convert(model)
        for name, module in model.named_modules():  # a momentum encoder must stay in eval mode
            module.training = modes.get(name, module.training)
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        return model  # in eval mode they are ordinary norms already
