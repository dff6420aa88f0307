"""The local model's files: downloaded, converted for CTranslate2, and kept in the user's cache."""

import fcntl
import hashlib
import json
import os
import re
import shutil
from pathlib import Path

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.models.wire import Json
from circle_kernel.text import printable, read_text
from circle_kernel.units import MIB

DEFAULT_ID = "HuggingFaceTB/SmolLM2-360M-Instruct"
ORIGIN_FILE = "origin.json"

_FORMAT = 1  # raise it when the conversion changes
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "generation_config.json",
)


def find_source(name: str) -> Path | str:
    """A checked folder, or a Hugging Face id."""
    source = name.partition(":")[2].strip() if ":" in name else DEFAULT_ID
    folder = Path(os.path.expanduser(source))
    if source and os.path.isdir(folder):
        _check_tokenizer(folder, source)
        if not (folder / "model.bin").is_file():
            _check_weights(folder, source)
        return folder.resolve()
    if re.fullmatch(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", source, re.ASCII):
        return source
    raise InputError(f"{source[:200]!r} is neither a folder nor a Hugging Face id such as {DEFAULT_ID}.")


def converted(source: Path | str) -> Path:
    """The folder that CTranslate2 loads. It appears whole or not at all, and later uses need no network."""
    if isinstance(source, Path) and (source / "model.bin").is_file():
        return source
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "circle-kernel" / "models"
    target = cache / f"{Path(source).name[:80]}-{_fingerprint(source)}"
    if target.is_dir():
        return target
    partial = target.with_name(target.name + ".partial")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with target.with_name(target.name + ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.is_dir():
                shutil.rmtree(partial, ignore_errors=True)  # left by a process that was killed
                try:
                    _build(source, partial)
                    partial.rename(target)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise CircleKernelError(
            f"Cannot convert {source} into {cache}: {error}. XDG_CACHE_HOME chooses another place."
        ) from error
    return target


def read_json(path: Path) -> Json:
    """An object from a small settings file, which may be absent."""
    if not path.is_file():
        return {}
    try:
        settings = json.loads(read_text(path, 16 * MIB))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return settings


def chat_template(folder: Path) -> str | None:
    if (folder / "chat_template.jinja").is_file():
        return read_text(folder / "chat_template.jinja", MIB)
    template = read_json(folder / "tokenizer_config.json").get("chat_template")
    return template if isinstance(template, str) else None


def _fingerprint(source: Path | str) -> str:
    facts: list[object] = [_FORMAT, str(source)]
    if isinstance(source, Path):
        files = sorted(path for path in source.iterdir() if path.is_file())
        facts += ((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _build(source: Path | str, target: Path) -> None:
    from circle_kernel.models.llama import convert

    folder = source if isinstance(source, Path) else _download(source)
    config = read_json(folder / "config.json")
    target.mkdir()
    try:
        convert(folder, config, target)
    except OSError:
        raise
    except Exception as error:  # tokenizers raises plain Exception
        raise InputError(f"{source} is damaged, or not a plain Llama model: {_line(error)}.") from error
    for name in _TOKENIZER_FILES:
        if (folder / name).is_file():
            shutil.copyfile(folder / name, target / name)
    local = isinstance(source, Path)
    version = f"{folder.name}@{_fingerprint(source)}" if local else f"{source}@{folder.name[:12]}"
    origin = {"version": version, "context_tokens": config.get("max_position_embeddings")}
    (target / ORIGIN_FILE).write_text(json.dumps(origin))


def _download(model_id: str) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Path:
        try:
            return Path(snapshot_download(model_id, allow_patterns=list(patterns)))
        except Exception as error:  # its failures share no base class
            raise CircleKernelError(
                f"Cannot download {model_id} from Hugging Face: {_line(error)}"
            ) from error

    # The small files first, so that an unusable model is refused before its weights arrive.
    folder = fetch("config.json", *_TOKENIZER_FILES)
    _check_tokenizer(folder, model_id)
    _check_architecture(folder, model_id)
    folder = fetch("config.json", *_TOKENIZER_FILES, "model*.safetensors")
    _check_weights(folder, model_id)
    return folder


def _check_tokenizer(folder: Path, name: str) -> None:
    if not (folder / "tokenizer.json").is_file():
        raise InputError(f"{name} has no tokenizer.json.")
    if not chat_template(folder):
        raise InputError(f"{name} has no chat template. Choose an instruction-tuned model.")


def _check_architecture(folder: Path, name: str) -> None:
    config = read_json(folder / "config.json")
    if not config:
        raise InputError(f"{name} has no config.json.")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    plain = (
        config.get("model_type") == "llama"
        and config.get("hidden_act", "silu") == "silu"
        and isinstance(rope, dict)
        and rope.get("rope_type", rope.get("type", "default")) == "default"
        and not any(config.get(key) for key in ("quantization_config", "attention_bias", "mlp_bias"))
    )
    if not plain:
        raise InputError(
            f"{name} is not a plain Llama model, the only kind that is converted here. "
            "Serve it and use --base-url, or give a folder made by ct2-transformers-converter."
        )


def _check_weights(folder: Path, name: str) -> None:
    _check_architecture(folder, name)
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"{name} has no model.safetensors.")


def _line(error: Exception) -> str:
    return printable(" ".join(f"{type(error).__name__}: {error}".split())[:300])
