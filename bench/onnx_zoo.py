"""Published models as ONNX files with open sizes, and the sizes at which each is timed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Feed = Callable[..., dict[str, np.ndarray]]
Sizes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Model:
    write: Callable[[Path], None]
    feed: Feed
    sizes: Sizes
    # As a share of the largest result.
    tolerance: float = 1e-3


def tokens(*names: str) -> Feed:
    def feed(batch: int, length: int) -> dict[str, np.ndarray]:
        ids = np.random.default_rng(0).integers(1000, 28000, (batch, length))
        mask = np.ones_like(ids)
        mask[1::2, length * 3 // 4 :] = 0
        every = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        return {name: every[name] for name in names}

    return feed


def noise(name: str, *trailing: int) -> Feed:
    return lambda *sizes: {name: np.random.default_rng(0).standard_normal((*sizes, *trailing), np.float32)}


def exported(repository: str, kind: str, feed: Feed, sizes: Sizes, part: str = "", **config: Any) -> Model:
    """A model from transformers, through PyTorch's exporter. The dimensions that `sizes` gives stay open."""

    def write(path: Path) -> None:
        import torch
        import transformers

        class FirstOutput(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = getattr(transformers, kind).from_pretrained(repository, **config).get_submodule(part)

            def forward(self, inputs: dict[str, Any]) -> Any:
                return self.model(**inputs)[0]

        inputs = {name: torch.from_numpy(x) for name, x in feed(*(max(size, 2) for size in sizes[0])).items()}
        shapes = dict.fromkeys(inputs, dict.fromkeys(range(len(sizes[0])), torch.export.Dim.DYNAMIC))
        options: dict[str, Any] = {"input_names": list(inputs), "dynamic_shapes": (shapes,), "external_data": False}
        torch.onnx.export(FirstOutput().eval(), (), path, kwargs={"inputs": inputs}, verbose=False, **options)

    return Model(write, feed, sizes)


def minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    path.write_bytes(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes())


def quantised_minilm(path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    minilm(path)
    quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


SENTENCE = tokens("input_ids", "attention_mask", "token_type_ids")
IMAGE = noise("pixel_values", 3, 224, 224)
CLASSIFIER = "AutoModelForImageClassification"

MODELS = {
    "minilm": Model(minilm, SENTENCE, ((1, 13), (1, 128), (7, 61), (32, 128))),
    "minilm_int8": Model(quantised_minilm, SENTENCE, ((1, 13), (7, 61)), tolerance=0.2),
    "resnet50": exported("microsoft/resnet-50", CLASSIFIER, IMAGE, ((1,), (8,))),
    "vit": exported("google/vit-base-patch16-224", CLASSIFIER, IMAGE, ((1,),)),
    "whisper_encoder": exported(
        "openai/whisper-tiny", "AutoModel", noise("input_features", 80, 3000), ((1,),), "encoder"
    ),
    "distilgpt2": exported(
        "distilbert/distilgpt2", "AutoModel", tokens("input_ids"), ((1, 50), (1, 1000)), use_cache=False
    ),
}


def file_of(name: str, folder: Path) -> Path:
    """The model's file, which is written if it is not there yet."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        MODELS[name].write(path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    return path
