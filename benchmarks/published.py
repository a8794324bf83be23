"""Our vectors against each published model's own library, before training and after export.

    python benchmarks/published.py [NAME ...]

Before the export, one step of training moves the weights. Texts must agree to 1e-4 in every
coordinate of their unit vectors, and images to a cosine of 0.999.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from measuring import print_table
from PIL import Image
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.functional import normalize
from torchvision.transforms.v2.functional import pil_to_tensor

from contrastive.encoders import Tower, from_transformers, text_encoder
from contrastive.modalities.published import export_towers, published_scale
from contrastive.models.export import export_tower
from contrastive.models.layers import Adapter

STAGES = PUBLISHED, EXPORTED, ONNX = (
    "As published",
    "Exported, in its own library",
    "Exported to ONNX",
)
Rows = Iterator[tuple[str, str, Tensor, Tensor]]  # inputs, stage, our vectors, and the others

TEXTS = [
    "A photo of two cats.",
    "What's the dose (mg/kg) for children <12?",
    "Überall ist Grün; 東京は晴れです 🙂",
    "  spaces,\ttabs and\nlines  ",
    "",
    "The river floods each spring, when the snow melts in the hills. " * 60,
]
TEMPLE, FLOWER = map(Image.fromarray, load_sample_images().images)
PHOTOS = [TEMPLE, FLOWER, TEMPLE.crop((100, 0, 401, 427)), FLOWER.resize((150, 100))]


def sentence_model(name: str, folder: Path) -> Rows:
    def theirs(path: object) -> Tensor:
        return SentenceTransformer(str(path), device="cpu").encode(TEXTS, convert_to_tensor=True)

    tower = Tower(text_encoder(name), nn.Identity()).eval()
    yield "texts", PUBLISHED, tower(TEXTS), theirs(name)
    train(tower, TEXTS[:2])
    export_tower(tower, folder / "model")
    yield "texts", EXPORTED, tower(TEXTS), theirs(folder / "model")
    yield "texts", ONNX, tower(TEXTS), through_onnx(tower, folder)


def two_tower_model(name: str, folder: Path) -> Rows:
    def theirs(path: object) -> Any:
        processor = transformers.AutoProcessor.from_pretrained(path)
        options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
        inputs = processor(text=TEXTS, images=PHOTOS, **options)
        return transformers.AutoModel.from_pretrained(path)(**inputs)

    texts = Tower(encoder := text_encoder(name, freeze="all"), Adapter(encoder.width)).eval()
    images = Tower(from_transformers("auto", name), nn.Identity()).eval()
    photos, output = list(map(pil_to_tensor, PHOTOS)), theirs(name)
    yield "texts", PUBLISHED, texts(TEXTS), output.text_embeds
    yield "images", PUBLISHED, images(photos), output.image_embeds
    train(texts, TEXTS[:2])
    train(images, photos[:1])
    export_towers([images, texts], published_scale(name), folder / "model")
    output = theirs(folder / "model")
    yield "texts", EXPORTED, texts(TEXTS), output.text_embeds
    yield "images", EXPORTED, images(photos), output.image_embeds


def image_model(name: str, folder: Path) -> Rows:
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(PHOTOS, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name)

    def theirs() -> Tensor:
        output = model(**inputs)
        is_vit = model.config.model_type == "vit"  # whose classifier reads the class token
        return output.last_hidden_state[:, 0] if is_vit else output.pooler_output

    encoder, images = from_transformers("auto", name).eval(), list(map(pil_to_tensor, PHOTOS))
    yield "images", PUBLISHED, encoder(images), theirs()
    train(encoder, images[:1])
    export_tower(encoder, folder / "encoder.safetensors")
    weights = load_file(folder / "encoder.safetensors")
    weights = {key.removeprefix("model."): value for key, value in weights.items()}
    assert not model.load_state_dict(weights, strict=False).unexpected_keys
    yield "images", EXPORTED, encoder(images), theirs()


@torch.enable_grad()
def train(model: nn.Module, items: Any) -> None:
    vectors = model(items)
    (vectors * torch.randn_like(vectors)).sum().backward()
    torch.optim.Adam(model.parameters(), lr=1e-4).step()


def through_onnx(tower: Tower, folder: Path) -> Tensor:
    export_tower(tower, folder / "text.onnx")
    session = onnxruntime.InferenceSession(folder / "text.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    tokenizer = Tokenizer.from_str(metadata["tokenizer"])
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch([metadata["prompt"] + text for text in TEXTS])
    ids, mask = np.array([[row.ids, row.attention_mask] for row in rows]).transpose(1, 0, 2)
    return torch.from_numpy(session.run(None, {"input_ids": ids, "attention_mask": mask})[0])


MODELS: dict[str, tuple[Callable[[str, Path], Rows], str]] = {
    "minilm": (sentence_model, "sentence-transformers/all-MiniLM-L6-v2"),
    "e5": (sentence_model, "intfloat/e5-small-v2"),
    "multilingual": (sentence_model, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
    "siglip": (two_tower_model, "google/siglip-base-patch16-224"),
    "dinov2": (image_model, "facebook/dinov2-small"),
    "vit": (image_model, "google/vit-base-patch16-224"),
}


@torch.no_grad()
def main(names: list[str]) -> int:
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    table: dict[tuple[str, str], dict[str, str]] = {}
    for name in names:
        compare, model = MODELS[name]
        with TemporaryDirectory() as folder:
            for inputs, stage, *vectors in compare(model, Path(folder)):
                ours, theirs = (normalize(each.double()) for each in vectors)
                difference, cosine = (ours - theirs).abs().max(), (ours * theirs).sum(1).min()
                if not (cosine >= 0.999 if inputs == "images" else difference <= 1e-4):
                    print(f"{name} differs on {inputs}: {stage}, cosine {cosine:.6f}")
                    failures += 1
                row = table.setdefault((f"`{model.partition('/')[2]}`", inputs), {})
                row[stage] = f"{difference:.0e}".replace("e-0", "e-")
    print_table(
        ["Model", "Inputs", *STAGES],
        ([*key, *(row.get(stage, "not run") for stage in STAGES)] for key, row in table.items()),
    )
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(MODELS)))
