"""Writing a text tower as one ONNX file, with float or 8-bit weights."""

import copy
import json
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from contrastive.errors import UserError, import_extra
from contrastive.modalities.text.encoder import TextEncoder
from contrastive.modalities.text.model import END, unpooled
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import say

INPUTS = ("input_ids", "attention_mask")
LARGEST = 2**31  # bytes in one protobuf message
# Texts of several lengths and styles, on which 8-bit weights are compared with the float ones.
SAMPLES = (
    "weather tomorrow",
    "How do I reset my password?",
    "cheap flights to Lisbon in March",
    "Two dogs are running across a snowy field.",
    "My card was charged twice for order 48213, and I would like a refund.",
    "What are the side effects of taking ibuprofen every day?",
    "def mean(values): return sum(values) / len(values)",
    "The river floods each spring, when the snow melts in the hills. Farmers plant once the water "
    "has gone down, because the silt that it leaves behind makes the fields fertile.",
)


def export_text_onnx(
    encoder: TextEncoder, projector: nn.Module, path: Path, int8: bool = False
) -> None:
    """Write the graph, with the tokenizer and the prompt as its metadata.

    With `int8`, the linear layers have 8-bit weights, and the cosine of the resulting vectors to
    the float ones is printed and recorded.
    """
    onnx = import_extra("onnx", "onnx")
    import_extra("onnxscript", "onnx")
    graph = copy.deepcopy(_Graph(encoder, projector)).cpu().eval()
    if sum(weight.nbytes for weight in graph.parameters()) >= LARGEST:
        raise UserError(
            f"{encoder.name} has over 2 GB of weights, which one ONNX file cannot hold. "
            "Export to a folder or a .safetensors file."
        )
    model = _traced(graph, min(encoder.max_length, 5))
    metadata = {
        "tokenizer": encoder.tokenizer.to_str(),
        "prompt": encoder.prompt,
        "preprocessing": "put prompt before each text; apply tokenizer, which is a tokenizer.json "
        "and truncates; pad on the right with any id, where attention_mask is 0",
        "format_version": "1",
    }
    if int8:
        model = _quantised(model)
        cosines = _cosines(model, graph, encoder)
        metadata["cosine_to_float"] = json.dumps(float(cosines.mean()))
        say(
            f"On {len(SAMPLES)} sample texts, the int8 vectors have a mean cosine of "
            f"{cosines.mean():.4f} to the float ones, and the lowest is {cosines.min():.4f}."
        )
    onnx.helper.set_model_props(model, metadata)
    with atomic_write(path) as file:
        file.write(model.SerializeToString())


class _Graph(nn.Module):
    """Token ids and their mask (N, L), padded on the right -> unit vectors (N, d)."""

    def __init__(self, encoder: TextEncoder, projector: nn.Module) -> None:
        super().__init__()
        self.backbone, self.projector = encoder.backbone, projector
        self.skipped = encoder.unpooled_tokens()

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = input_ids.masked_fill(attention_mask == 0, END)
        if self.skipped:
            count = (attention_mask.sum(1, keepdim=True) - 1).clamp(max=self.skipped)
            tokens = torch.where(torch.arange(tokens.shape[1]) < count, unpooled(tokens), tokens)
        return normalize(self.projector(self.backbone.layers(self.backbone.pooled([tokens]))))


def _traced(graph: _Graph, length: int) -> Any:
    graph.backbone.model.set_attn_implementation("eager")  # the fused one branches on its mask
    example = torch.full((2, length), graph.backbone.pad_id), torch.ones(2, length).long()
    dynamic = {0: "batch", 1: "tokens"}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph,
            example,
            input_names=INPUTS,
            output_names=["embeddings"],
            dynamic_shapes=(dynamic, dynamic),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():  # whose stack traces name local files
        node.metadata_props.clear()
    return program.model_proto


def _quantised(model: Any) -> Any:
    quantization = import_extra("onnxruntime.quantization", "onnx")
    del model.graph.value_info[:]  # the quantiser transposes weights, and would find these wrong
    with tempfile.TemporaryDirectory() as folder:
        logging.disable(logging.WARNING)  # its advice goes to the root logger
        try:
            # With the full range, a CPU without VNNI overflows and gives other vectors.
            options = {
                "op_types_to_quantize": ["MatMul"],
                "per_channel": True,
                "reduce_range": True,
            }
            quantization.quantize_dynamic(model, Path(folder, "int8.onnx"), **options)
        finally:
            logging.disable(logging.NOTSET)
        return import_extra("onnx", "onnx").load(Path(folder, "int8.onnx"))


@torch.no_grad()
def _cosines(model: Any, graph: _Graph, encoder: TextEncoder) -> Tensor:
    """(len(SAMPLES),) between the ONNX model's vectors and the graph's own."""
    runtime = import_extra("onnxruntime", "onnx")
    session = runtime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    tokens = encoder.prepare(SAMPLES).long()
    inputs = torch.maximum(tokens, unpooled(tokens)), (tokens != END).long()
    (vectors,) = session.run(None, {n: x.numpy() for n, x in zip(INPUTS, inputs, strict=True)})
    return (torch.from_numpy(vectors) * graph(*inputs)).sum(1)
