"""Llama-shaped safetensors to CTranslate2's int8 format. Its own converter needs torch, a 1 GB install."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import common_spec, transformer_spec
from numpy.typing import NDArray
from tokenizers import Tokenizer

from circle_kernel.models.wire import Json
from circle_kernel.units import MIB

_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MAX_HEADER_BYTES = 100 * MIB  # the format's own limit


class Tensors:
    """Reads one tensor at a time. The safetensors package cannot give bfloat16 to numpy."""

    def __init__(self, folder: Path) -> None:
        self.entries: dict[str, tuple[Path, int, Json]] = {}
        for path in folder.glob("model*.safetensors"):
            with path.open("rb") as file:
                size = int.from_bytes(file.read(8), "little")
                if size > _MAX_HEADER_BYTES:
                    raise ValueError(f"{path.name} is not a safetensors file")
                self.entries |= {
                    name: (path, 8 + size, entry) for name, entry in json.loads(file.read(size)).items()
                }

    def read(self, name: str) -> NDArray[np.float32]:
        path, start, entry = self.entries[f"{name}.weight"]
        shape, kind = entry["shape"], entry["dtype"]
        values = np.fromfile(path, _DTYPES[kind], math.prod(shape), offset=start + entry["data_offsets"][0])
        if kind == "BF16":  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(shape)

    def fill(self, layer: Any, *names: str) -> None:
        """Quantises row by row as it goes, so that the whole model is never held as floats."""
        weight = np.concatenate([self.read(name) for name in names])
        largest = np.abs(weight).max(axis=1)
        layer.weight_scale = (127 / np.where(largest > 1e-30, largest, 127)).astype(np.float32)
        weight *= layer.weight_scale[:, None]
        layer.weight = np.rint(weight, out=weight).astype(np.int8)


def convert(folder: Path, config: Json, target: Path) -> None:
    tensors = Tensors(folder)
    heads = config["num_attention_heads"]
    shared_heads = config.get("num_key_value_heads") or heads
    spec = transformer_spec.TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        heads,
        activation=common_spec.Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=(config.get("rope_parameters") or config).get("rope_theta", 10_000),
        num_heads_kv=None if shared_heads == heads else shared_heads,
        head_dim=config.get("head_dim"),
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    tensors.fill(decoder.embeddings, "model.embed_tokens")
    tensors.fill(decoder.projection, "model.embed_tokens" if config.get("tie_word_embeddings") else "lm_head")
    decoder.layer_norm.gamma = tensors.read("model.norm")
    for index, layer in enumerate(decoder.layer):
        prefix, attention = f"model.layers.{index}", layer.self_attention
        attention.layer_norm.gamma = tensors.read(f"{prefix}.input_layernorm")
        tensors.fill(attention.linear[0], *(f"{prefix}.self_attn.{part}_proj" for part in "qkv"))
        tensors.fill(attention.linear[1], f"{prefix}.self_attn.o_proj")
        layer.ffn.layer_norm.gamma = tensors.read(f"{prefix}.post_attention_layernorm")
        tensors.fill(layer.ffn.linear_0, f"{prefix}.mlp.gate_proj")
        tensors.fill(layer.ffn.linear_0_noact, f"{prefix}.mlp.up_proj")
        tensors.fill(layer.ffn.linear_1, f"{prefix}.mlp.down_proj")
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    words = [tokenizer.id_to_token(index) or f"<unused_{index}>" for index in range(config["vocab_size"])]
    spec.register_vocabulary(words)
    # Generation names its own end tokens, so these three only have to exist.
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = words[0]
    spec.config.layer_norm_epsilon = config.get("rms_norm_eps", 1e-6)
    spec.validate()
    spec.optimize()
    spec.save(str(target))
