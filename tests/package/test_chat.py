"""The chat example's model gives the logits of transformers, for a prompt and then token by token."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers


@pytest.mark.parametrize("kind", ["f32", "bf16", "int8", "int4"])
def test_logits_are_those_of_transformers(kind, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples/chat")
    llama, matrices = importlib.import_module("llama"), importlib.import_module("matrices")
    torch.manual_seed(0)
    sizes = {"vocab_size": 200, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.2, tie_word_embeddings=kind != "f32")
    published = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    published.save_pretrained(tmp_path)
    for matrix in (parameter for parameter in published.parameters() if parameter.ndim == 2):
        rounded = torch.tensor(np.array(matrices.floats(matrices.stored(matrix.numpy(), kind))))
        assert (rounded - matrix).abs().max() <= {"int4": 0.13}.get(kind, 0.005) * matrix.abs().max()
        matrix.copy_(rounded)

    tokens, model = np.random.default_rng(0).integers(0, 200, 40).tolist(), llama.Llama(tmp_path, kind, capacity=40)
    got = [model.append(part, len(part)) for part in (tokens[:21], tokens[21:22], tokens[22:23], tokens[23:])]
    np.testing.assert_allclose(np.concatenate(got), published(torch.tensor([tokens])).logits[0], atol=2e-4)
