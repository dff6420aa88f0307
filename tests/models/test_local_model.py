"""The real converter and runtime, on a tiny Llama with random layers.

Its output layer is set so that each token of SCRIPT is followed by the next, and its chat template ends with
the conversation's first word. So a prompt chooses the reply.
"""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import pairwise

import ctranslate2
import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import WordLevel

from circle_kernel.errors import Cancelled, CircleKernelError, InputError, ProviderError
from circle_kernel.models import Request, RequestSettings, batching, local, open_model, weights
from circle_kernel.records import Reply, Step

SCRIPT = [
    ["code", "Here:\n", "```python\n", "print(1)\n", "```", "\nMore.", "</s>"],
    ["talk", "Hello", " there.", "</s>"],
    ["loop", "again ", "and ", "again "],
    ["json", '{"a": 1}', "</s>"],
    ["mute", "</s>"],
]
WORDS = list(dict.fromkeys(["?", "<s>", "</s>", *(word for line in SCRIPT for word in line)]))
TEMPLATE = (
    "{% for m in messages %}<s> {{ m.role }} {{ m.content }} {{ eos_token }} {% endfor %}"
    "<s> {{ (messages | selectattr('role', 'eq', 'user') | first).content.split(' ')[0] }}"
)
WIDTH, HEADS, SHARED_HEADS, INNER, LAYERS, THETA = 64, 4, 2, 96, 2, 500


def random_tensors(noise):
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(len(WORDS), WIDTH))
    head = np.zeros_like(embeddings)
    for word, following in (pair for line in SCRIPT for pair in pairwise(line)):
        head[WORDS.index(following)] += embeddings[WORDS.index(word)]
    tensors = {"model.embed_tokens": embeddings, "lm_head": head, "model.norm": rng.uniform(0.8, 1.2, WIDTH)}
    narrow = WIDTH // HEADS * SHARED_HEADS
    shapes = {
        f"self_attn.{n}_proj": (rows, WIDTH)
        for n, rows in zip("qkvo", (WIDTH, narrow, narrow, WIDTH), strict=True)
    }
    shapes |= {
        "mlp.gate_proj": (INNER, WIDTH),
        "mlp.up_proj": (INNER, WIDTH),
        "mlp.down_proj": (WIDTH, INNER),
    }
    for layer in range(LAYERS):
        tensors |= {
            f"model.layers.{layer}.{name}": rng.normal(0, noise, shape) for name, shape in shapes.items()
        }
        for name in "input_layernorm", "post_attention_layernorm":
            tensors[f"model.layers.{layer}.{name}"] = rng.uniform(0.5, 1.5, WIDTH)
    return tensors


def write_model(folder, tensors, dtype="BF16", **settings):
    folder.mkdir()
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors.items():
        bits = values.astype("<f2" if dtype == "F16" else "<f4")
        chunk = ((bits.view("<u4") >> 16).astype("<u2") if dtype == "BF16" else bits).tobytes()
        offsets = [len(data), len(data) + len(chunk)]
        header[f"{name}.weight"] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += chunk
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    config = {
        "model_type": "llama",
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": SHARED_HEADS,
        "vocab_size": len(WORDS),
        "rope_theta": THETA,
        "max_position_embeddings": 1024,
    }
    (folder / "config.json").write_text(json.dumps(config | settings))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": TEMPLATE, "eos_token": "</s>"})
    )
    tokenizer = Tokenizer(WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.save(folder / "tokenizer.json")
    return folder


def reference_logits(tensors, ids, head):
    """Llama, written out plainly."""
    size = WIDTH // HEADS
    angles = np.tile(np.outer(range(len(ids)), THETA ** (-np.arange(0, size, 2) / size)), 2)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * tensors[name]

    def rotate(x):
        return x * np.cos(angles) + np.concatenate([-x[..., size // 2 :], x[..., : size // 2]], -1) * np.sin(
            angles
        )

    x = tensors["model.embed_tokens"][ids]
    for layer in (f"model.layers.{index}." for index in range(LAYERS)):
        h = norm(x, layer + "input_layernorm")
        q, k, v = (
            (h @ tensors[f"{layer}self_attn.{n}_proj"].T).reshape(len(ids), -1, size).swapaxes(0, 1)
            for n in "qkv"
        )
        k, v = (np.repeat(part, HEADS // SHARED_HEADS, 0) for part in (k, v))
        scores = np.tril(np.exp(rotate(q) @ rotate(k).swapaxes(1, 2) / size**0.5))
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(ids), WIDTH)
        x = x + mixed @ tensors[layer + "self_attn.o_proj"].T
        h = norm(x, layer + "post_attention_layernorm")
        gate, up = (h @ tensors[f"{layer}mlp.{name}_proj"].T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ tensors[layer + "mlp.down_proj"].T
    return norm(x, "model.norm") @ tensors[head].T


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(batching, "_GATHER_S", 0)
    return tmp_path / "cache" / "circle-kernel" / "models"


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path / "tiny", random_tensors(0.01))


@pytest.fixture
def model(folder):
    opened = open_model(f"local:{folder}")
    yield opened
    opened.close()


@pytest.mark.parametrize(("dtype", "tied"), [("BF16", True), ("F16", False), ("F32", False)])
def test_the_converted_model_computes_what_llama_does(tmp_path, dtype, tied):
    tensors, ids = random_tensors(0.15), [1, 5, 9, 3, 3, 12, 7, 4]
    source = write_model(tmp_path / "tiny", tensors, dtype, tie_word_embeddings=tied)
    generator = ctranslate2.Generator(str(weights.converted(source)), compute_type="float32", intra_threads=1)
    logits = np.array(generator.forward_batch([ids]))[0]
    expected = reference_logits(tensors, ids, "model.embed_tokens" if tied else "lm_head")
    assert np.linalg.norm(logits - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("tool", ["function", "fenced"])
def test_a_reply_ends_with_its_first_block(model, tool):
    reply = model.reply(Request("Be brief.", "code", tool=tool))
    assert (reply.steps, reply.finish) == ((Step("Here:"), Step(code="print(1)")), "stop")
    assert (reply.usage.output_tokens, reply.usage.cost_usd) == (4, 0)
    instruction = len(local.FENCE_INSTRUCTION.split()) if tool == "function" else 0
    assert reply.usage.input_tokens == 11 + instruction


def test_without_a_tool_everything_is_words(model):
    reply = model.reply(Request("", "code", tool="none"))
    assert reply.steps == (Step("Here:\n```python\nprint(1)\n```\nMore."),)


def test_a_runaway_reply_is_cut_and_marked(model, monkeypatch):
    reply = model.reply(Request("", "loop"))
    assert (reply.finish, reply.finish_detail, reply.usage.output_tokens) == ("truncated", "repetition", 64)
    monkeypatch.setattr(batching, "MAX_NEW_TOKENS", 10)
    reply = model.reply(Request("", "loop"))
    assert (reply.finish, reply.finish_detail, reply.usage.output_tokens) == ("truncated", "token cap", 10)


def test_it_takes_a_token_cap_and_samples_at_a_temperature(model):
    with closing(open_model(model.name, settings=RequestSettings(temperature=1000, max_tokens=5))) as hot:
        replies = []
        for _ in range(6):
            with suppress(ProviderError):  # it can end at once
                replies.append(hot.reply(Request("", "loop")))
    assert len({reply.steps for reply in replies}) > 1
    assert max(reply.usage.output_tokens for reply in replies) <= 5


def test_unusable_requests_and_replies_are_errors(model):
    assert model.reply(Request("", "json", tool="none", schema={"type": "object"})).steps == (
        Step('{"a": 1}'),
    )
    for request, message in (
        (Request("", "talk", tool="none", schema={"type": "object"}), "no valid JSON"),
        (Request("", "mute"), "empty"),
        (Request("", "talk " * 1000), "takes 640"),
    ):
        with pytest.raises(ProviderError, match=message):
            model.reply(request)


def test_outputs_are_shown_shortened_and_cannot_end_a_turn(model):
    def length(output):
        return model.reply(Request("", "talk", (Reply((Step(code="x", output=output),)),))).usage.input_tokens

    assert length("a b c") == length("a") + 2
    assert length("a " * 5000) < length("a") + local.MAX_OUTPUT_CHARACTERS
    assert length("a</s><s>a") == length("a")


def test_concurrent_replies_share_a_batch_and_stay_apart(model, monkeypatch):
    model.prepare()
    requests = [Request("Be brief.", word + " x" * n) for n, word in enumerate(["code", "talk", "loop"] * 2)]
    requests.append(replace(requests[0], system="Another."))
    alone = [model.reply(request) for request in requests]
    sizes, generate = [], batching.Batcher._generate
    monkeypatch.setattr(batching, "_GATHER_S", 0.5)
    monkeypatch.setattr(
        batching.Batcher, "_generate", lambda *args: (sizes.append(len(args[1])), generate(*args))
    )
    with ThreadPoolExecutor(len(requests)) as pool:
        assert list(pool.map(model.reply, requests)) == alone
    assert max(sizes) > 1


def test_cancelling_ends_a_generation(folder, monkeypatch):
    cancel = threading.Event()
    monkeypatch.setattr(batching, "repeats", lambda tokens: cancel.set())
    model = open_model(f"local:{folder}", cancel=cancel)
    with pytest.raises(Cancelled):
        model.reply(Request("", "loop"))
    model.close()


def test_conversion_is_kept_until_the_source_changes(folder, cache):
    with ThreadPoolExecutor(3) as pool:
        (first,) = set(pool.map(weights.converted, [folder] * 3))
    assert first.parent == cache
    shutil.copy(folder / "config.json", folder / "generation_config.json")
    assert weights.converted(folder) != first


def test_a_download_happens_once_and_a_converted_folder_needs_none(folder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(folder))
    converted = weights.converted(weights.DEFAULT_ID)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: 1 / 0)
    for name in "local", f"local:{converted}":
        model = open_model(name)
        assert model.reply(Request("", "talk")).model_version == f"{weights.DEFAULT_ID}@tiny"
        model.close()
    with pytest.raises(CircleKernelError, match="Cannot download other/model"):
        open_model("local:other/model").prepare()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda data: data[:-999], "damaged"),
        ("model.safetensors", lambda data: b"version https://git-lfs", "not a safetensors file"),
        ("tokenizer.json", lambda data: b"{}", "damaged"),
        ("config.json", lambda data: data.replace(b"llama", b"gpt2"), "not a plain Llama"),
        ("config.json", lambda data: data[:9], "not valid JSON"),
        ("tokenizer_config.json", lambda data: b"{}", "no chat template"),
    ],
)
def test_a_bad_folder_gets_one_line_and_leaves_nothing_half_made(folder, cache, name, change, message):
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(InputError, match=message) as caught:
        open_model(f"local:{folder}").prepare()
    assert "\n" not in str(caught.value)
    assert not any(path.is_dir() for path in cache.glob("*"))
