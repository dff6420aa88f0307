"""A small benchmark against llama.cpp's real server, whose habits are not those of our mocks.

It needs `llama-server` on PATH or in LLAMA_SERVER. The model is LLAMA_MODEL, a GGUF file, or else
SmolLM2-360M-Instruct, which is downloaded and converted once. Exits with 1 if a check fails.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import numpy as np

from circle_kernel.models.weights import DEFAULT_ID
from circle_kernel.store import Run

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "circle-kernel" / "models"
# The model answers the first kind with a call and no preamble, and the second with a block of code.
PROMPTS = {
    "plain.txt": ("Print the sum of the numbers from 1 to 100.", "Print 6 times 7.", "Print 2 plus 9."),
    "code.txt": tuple(
        f"Write and run Python code that prints {value}." for value in ("sum(range(101))", "6 * 7", "2 ** 10")
    ),
}
LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
# The model's own template knows no tools. This one gives it the common <tool_call> format, for the server to parse.
TEMPLATE = """\
{%- for message in messages %}
{{- '<|im_start|>' + ('user' if message.role == 'tool' else message.role) + '\\n' }}
{%- if message.role == 'tool' %}{{- '<tool_response>\\n' + message.content + '\\n</tool_response>' }}
{%- elif message.content %}{{- message.content }}{%- endif %}
{%- if loop.first and tools %}
{{- '\\n\\n<tools>\\n' }}{%- for tool in tools %}{{- tool | tojson }}{{- '\\n' }}{%- endfor %}
{{- '</tools>\\nCall a tool like this:\\n' }}
{{- '<tool_call>\\n{"name": "python", "arguments": {"code": "print(2 + 3)"}}\\n</tool_call>' }}
{%- endif %}
{%- for call in message.tool_calls or [] %}
{{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}{{- call.function.arguments | tojson }}
{{- '}\\n</tool_call>' }}
{%- endfor %}
{{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\\n' }}{%- endif %}
"""


def write_gguf(target):
    import gguf
    from huggingface_hub import snapshot_download

    from circle_kernel.models.llama import Tensors

    folder = Path(snapshot_download(DEFAULT_ID, allow_patterns=["*.json", "model.safetensors"]))
    config, words = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary, special = words["model"]["vocab"], {token["id"] for token in words["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if n in special else kinds.NORMAL for n in range(len(vocabulary))])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in words["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    names = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    for layer in range(config["num_hidden_layers"]):
        names |= {f"model.layers.{layer}.{theirs}": f"blk.{layer}.{ours}" for theirs, ours in LAYER.items()}
    tensors, eight_bits = Tensors(folder), gguf.GGMLQuantizationType.Q8_0
    for theirs, ours in names.items():
        weight = tensors.read(theirs)
        if count := heads.get(ours.rpartition(".")[2]):  # llama.cpp rotates neighbouring rows, not halves
            weight = np.ascontiguousarray(
                weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2)
            ).reshape(weight.shape)
        if weight.ndim == 1:
            writer.add_tensor(f"{ours}.weight", weight)
        else:
            writer.add_tensor(f"{ours}.weight", gguf.quantize(weight, eight_bits), raw_dtype=eight_bits)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(target)


@contextmanager
def serving(program, folder, key):
    options = []
    if not (model := os.environ.get("LLAMA_MODEL")):
        if not (model := CACHE / "smollm2-360m-instruct-q8_0.gguf").exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            write_gguf(model)
        options = ["--chat-template-file", folder / "template.jinja"]
        options[1].write_text(TEMPLATE)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    threads = max(1, len(os.sched_getaffinity(0)) // 2)
    options += ["-m", model, "--host", "127.0.0.1", "--port", port, "--api-key", key, "--alias", "small"]
    options += ["--jinja", "--ctx-size", 2048, "--parallel", 1, "--threads", threads]
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen([program, *map(str, options)], stdout=log, stderr=log) as server,
    ):
        try:
            for _ in range(600):
                with suppress(httpx2.TransportError):
                    if server.poll() is not None or httpx2.get(f"http://127.0.0.1:{port}/health").is_success:
                        break
                time.sleep(0.2)
            if server.poll() is not None:
                sys.exit(f"llama-server did not start:\n{(folder / 'server.log').read_text()[-2000:]}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def checks(folder, url, key):
    """Each check's name, whether it held, and the command's output."""
    for name, prompts in PROMPTS.items():
        (folder / name).write_text("\n".join(prompts))

    def bench(name, *more, model="small", key=key):
        command = [
            Path(sys.executable).with_name("circle-kernel"),
            "bench",
            "--model",
            model,
            "--base-url",
            url,
        ]
        command += [
            "--prompts",
            "plain.txt",
            "--profile",
            "strict",
            "--out",
            name,
            "--api-key-env",
            "SERVER_KEY",
        ]
        command += [
            "--temperature",
            "0",
            "--max-turns",
            "2",
            "--requests",
            "1",
            "--jobs",
            "1",
            "--max-tokens",
            "80",
        ]
        done = subprocess.run(
            [*command, *more],
            cwd=folder,
            env=os.environ | {"SERVER_KEY": key},
            capture_output=True,
            text=True,
        )
        if not (folder / name / "run.sqlite").exists():
            sys.exit(done.stderr)
        with Run(folder / name) as run:
            trials = list(run.trials())
        causes = "".join(f"{trial.id}: {trial.cause} {trial.steps}\n" for trial in trials)
        return done.returncode, trials, done.stdout + done.stderr + causes

    def conversed(trials):
        """Code ran cleanly, and the server took its output back and answered again.

        So small a model can ramble up to the token cap. That may cost one trial of the three, and no other fault may.
        """
        ran = [trial for trial in trials if trial.measurement and trial.measurement.cells[0].end == "ok"]
        only_cut_off = all("cut off" in trial.cause for trial in trials if trial.cause)
        return only_cut_off and sum(len(trial.replies) > 1 for trial in ran) >= 2

    forced = json.dumps({"tool_choice": "required", "parallel_tool_calls": False})
    _, trials, output = bench("tools", "--extra-body", forced)
    replies = [reply for trial in trials for reply in trial.replies]
    parsed = all(
        isinstance(reply.raw, dict) for reply in replies
    )  # by the server, and not from its text by us
    yield "tool calls, forced, and their results", parsed and conversed(trials), output
    yield "token counts", bool(replies) and all(reply.usage.output_tokens for reply in replies), output
    example = "{default} For example:\n```python\nprint(2 + 3)\n```"
    _, trials, output = bench(
        "fences", "--agent", "fenced", "--system-prompt", example, "--prompts", "code.txt", model="another"
    )
    yield "fenced code, and its output", conversed(trials), output
    named = "Answered" in output and "Asked for another" in output
    yield "the headline names the model that answered", named, output
    status, trials, output = bench("cut", "--limit", "1", "--max-tokens", "2")
    yield "a reply that the cap cuts off is an error", status == 1 and "cut off" in trials[0].cause, output
    status, trials, output = bench("long", "--limit", "1", "--system-prompt", "word " * 3000)
    yield (
        "a prompt beyond the context is an error",
        status == 1 and "after 1 attempt" in trials[0].cause,
        output,
    )
    status, trials, output = bench("locked", key="wrong-key")
    yield (
        "a wrong key stops the run",
        status == 1 and not trials and "refused the key in SERVER_KEY" in output,
        output,
    )


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server ends with us
    if not (program := shutil.which(os.environ.get("LLAMA_SERVER") or "llama-server")):
        sys.exit("No llama-server: install llama.cpp, as from conda-forge or Homebrew, or set LLAMA_SERVER.")
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join(
        filter(None, (os.environ.get("NO_PROXY"), "127.0.0.1"))
    )
    version = subprocess.run([program, "--version"], capture_output=True, text=True)
    print("llama-server", next((line for line in version.stderr.splitlines() if "version" in line), ""))
    key, good = secrets.token_hex(16), True
    with tempfile.TemporaryDirectory() as folder, serving(program, Path(folder), key) as url:
        for name, held, output in checks(Path(folder), url, key):
            print(f"ok      {name}" if held else f"FAILED  {name}\n{output}", flush=True)
            good &= held
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
