"""Making profiles selectable as kernels in Jupyter."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from jupyter_core.paths import jupyter_data_dir, jupyter_path

from circle_kernel.errors import InputError
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile, profile_folders, profile_toml
from circle_kernel.records import Profile


@dataclass(frozen=True)
class Kernelspec:
    name: str  # for `papermill --kernel`
    profile: Profile
    folder: Path | None  # None if it is not installed


def install_kernel(profile: Profile, prefix: str | Path | None = None, name: str | None = None) -> Kernelspec:
    """Into the user's Jupyter folder or below `prefix`, in place of an earlier one of that name."""
    built_in = profile_folders()
    known = profile.name in built_in
    unchanged = known and profile == load_profile(profile.name)
    # A changed profile never takes a built-in one's place.
    label = name or (f"{profile.name}-custom" if known and not unchanged else profile.name)
    if label.lower() in built_in and not (unchanged and label == profile.name):
        raise InputError(f"{label} is a built-in profile with other limits. Give another --name.")
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,80}", label):
        raise InputError(f"{label!r} cannot name a kernel. Give a --name of letters, digits and . _ -")
    root = Path(jupyter_data_dir()) if prefix is None else Path(prefix).expanduser() / "share" / "jupyter"
    folder = root.absolute() / "kernels" / f"circle-{label.lower()}"

    template = built_in[profile.name if known else DEFAULT_PROFILE] / "kernel.json"
    spec = json.loads(template.read_text(encoding="utf-8"))
    spec["argv"][0] = sys.executable
    files = {}
    if label not in built_in:
        spec["display_name"] = f"Python (limited: {label})"
        spec["metadata"]["kernel_provisioner"]["config"]["profile"] = str(folder / f"{label}.toml")
        files[f"{label}.toml"] = profile_toml(profile)
    files["kernel.json"] = json.dumps(spec, indent=2) + "\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file_name, text in files.items():
            (folder / file_name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot install a kernel in {folder}: {error.strerror}.") from error
    return Kernelspec(folder.name, profile, folder)


def list_kernels() -> list[Kernelspec]:
    """Every built-in profile, and every limited kernel that Jupyter finds."""
    found = {
        f"circle-{name}": Kernelspec(f"circle-{name}", load_profile(name), None) for name in profile_folders()
    }
    for root in reversed(jupyter_path("kernels")):  # the first in Jupyter's order wins
        for path in Path(root).glob("*/kernel.json"):
            try:
                provisioner = json.loads(path.read_bytes())["metadata"]["kernel_provisioner"]
                if provisioner["provisioner_name"] != "circle-kernel":
                    continue
            except (OSError, ValueError, LookupError, TypeError):  # someone else's kernel
                continue
            config = provisioner.get("config", {})
            profile = load_profile(config.get("profile", DEFAULT_PROFILE), config.get("settings", ()))
            found[path.parent.name] = Kernelspec(path.parent.name, profile, path.parent)
    return [found[name] for name in sorted(found)]
