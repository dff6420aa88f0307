"""Making profiles selectable as kernels in Jupyter."""

import json
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_data_dir, jupyter_path

from circle_kernel.errors import InputError
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile, profile_folders, profile_toml
from circle_kernel.records import Profile


@dataclass(frozen=True)
class Kernelspec:
    name: str  # for `papermill --kernel`
    profile: Profile
    folder: Path | None  # None if it is not installed
    shares_folder: bool = False  # the notebook's


def install_kernel(
    profile: Profile, prefix: str | Path | None = None, name: str | None = None, share_folder: bool = False
) -> Kernelspec:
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
    if share_folder:
        spec["metadata"]["kernel_provisioner"]["config"]["share_folder"] = True
    files["kernel.json"] = json.dumps(spec, indent=2) + "\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file_name, text in files.items():
            (folder / file_name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot install a kernel in {folder}: {error.strerror}.") from error
    return Kernelspec(folder.name, profile, folder, share_folder)


def list_kernels() -> list[Kernelspec]:
    """Every built-in profile, and every limited kernel that Jupyter finds."""
    found = {
        f"circle-{name}": Kernelspec(f"circle-{name}", load_profile(name), None) for name in profile_folders()
    }
    for root in reversed(jupyter_path("kernels")):  # the first in Jupyter's order wins
        for path in Path(root).glob("*/kernel.json"):
            if (config := _config(folder := path.parent)) is not None:
                profile = load_profile(config.get("profile", DEFAULT_PROFILE), config.get("settings", ()))
                found[folder.name] = Kernelspec(folder.name, profile, folder, shares_folder(folder))
    return [found[name] for name in sorted(found)]


def shares_folder(folder: Path) -> bool:
    """Whether the kernel that is installed in `folder` shares the notebook's."""
    return bool((_config(folder) or {}).get("share_folder"))


def how_to_share(folder: Path, profile: str) -> str:
    """What makes the kernel in `folder` share the notebook's, and changes nothing else about it."""
    if (_config(folder) or {}).keys() - {"profile", "share_folder"}:  # installing again would drop these
        return f'put `"share_folder": true`, which --share-folder sets, in the config in {folder / "kernel.json"}'
    words = ["circle-kernel", "kernels", "install", "--share-folder", "--profile", profile]
    if (label := folder.name.removeprefix("circle-")) != profile:
        words += ["--name", label]
    root = folder.parent.parent
    if root != Path(jupyter_data_dir()).absolute() and root.parts[-2:] == ("share", "jupyter"):
        words += ["--prefix", str(root.parent.parent)]
    return f"run `{shlex.join(words)}`"


def _config(folder: Path) -> dict[str, Any] | None:
    """The provisioner's. None for someone else's kernel."""
    try:
        provisioner = json.loads((folder / "kernel.json").read_bytes())["metadata"]["kernel_provisioner"]
        return (
            dict(provisioner.get("config", {}))
            if provisioner["provisioner_name"] == "circle-kernel"
            else None
        )
    except (OSError, ValueError, LookupError, TypeError):
        return None
