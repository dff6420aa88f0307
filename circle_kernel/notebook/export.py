"""A stored trial as a notebook file, whose code can run again only in a limited kernel."""

import json
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import nbformat
from IPython.core.inputtransformer2 import TransformerManager

from circle_kernel.errors import InputError
from circle_kernel.identity import identity
from circle_kernel.jobs.replay import RERUN, WITHHELD, Record, heading
from circle_kernel.kernel.client.setup import Confinement
from circle_kernel.notebook import markup
from circle_kernel.notebook.plot import plot
from circle_kernel.notebook.view import transcript_data, verdict_data
from circle_kernel.readers import attachments
from circle_kernel.records import Demand, Profile
from circle_kernel.report.export_files import replacing
from circle_kernel.report.transcript import excerpts
from circle_kernel.text import printable, well_formed

_v4: Any = nbformat.v4
_KEY = "circle_kernel"  # of our part of a notebook's metadata
_MAGIC_OPTIONS = "--kernel kernel"
_INTRODUCTION = (
    "The outputs are the stored ones. **Run All** runs the model's cells again in one limited kernel, "
    "with no model calls and no guardrails. Use an ordinary Python kernel that has circle-kernel installed. "
    "You can edit the code and the limits, but keep each cell's `%%limited` line: it confines the code."
)
_IF_NOT_FOUND = (
    "If `%%limited` is not found, as after a restart, run the first code cell, which has `%load_ext`."
)


def write_notebook(
    record: Record, path: str | Path, confinement: Confinement = Confinement(), force: bool = False
) -> None:
    """Nothing is run. Without `force`, it replaces only a notebook of ours whose cells nobody has changed."""
    path = Path(path)
    beside = path.with_name(f"{path.stem}_files")
    notebook = build_notebook(record, confinement, beside.name)
    if path.exists() and not force and not _is_untouched(path):
        raise InputError(
            f"{path} holds work that would be lost. Give another name, or --force to replace it."
        )
    notebook.metadata[_KEY] = {"cells_sha256": _fingerprint(notebook.cells)}
    with replacing(path) as written:
        for file in () if record.why_not_again else record.trial.prompt.files:
            attachments.save(file, beside)
        written.write(f"{well_formed(_v4.writes(notebook))}\n".encode())


def _is_untouched(path: Path) -> bool:
    try:
        notebook = json.loads(path.read_bytes())
        return bool(notebook["metadata"][_KEY]["cells_sha256"] == _fingerprint(notebook["cells"]))
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return False


def _fingerprint(cells: list[Any]) -> str:
    return sha256(json.dumps([well_formed("".join(cell["source"])) for cell in cells]).encode()).hexdigest()


def build_notebook(
    record: Record, confinement: Confinement = Confinement(), files_folder: str = "files"
) -> Any:
    """It expects the prompt's files in `files_folder`, as `attachments.save` leaves them."""
    trial, shown = record.trial, list(excerpts(record.trial))
    runs = record.why_not_again is None and any(excerpt.kind == "code" for excerpt in shown)
    about = _INTRODUCTION if runs else markup.note(record.why_not_again or "None of this trial's code ran.")
    cells = [_v4.new_markdown_cell(f"# Replay\n\n{markup.text(heading(trial))}\n\n{about}")]
    if record.withheld:
        cells.append(_v4.new_markdown_cell(WITHHELD))
    if record.rerun:
        cells.append(_v4.new_markdown_cell(RERUN))
    if runs:
        files = {
            file.name: file.source for file in attachments.kept_in(trial.prompt, Path(files_folder)).files
        }
        cells.append(_v4.new_code_cell(_opening(record.profile, trial.prompt.demand, confinement, files)))
    for excerpt in shown:
        if runs and excerpt.kind == "code":
            cells.append(_v4.new_markdown_cell(_IF_NOT_FOUND))
            cells.append(_v4.new_code_cell(confined_source(excerpt.text)))
        elif excerpt.kind == "output" and cells[-1].cell_type == "code":
            # Not a stream, in which JupyterLab would make links.
            cells[-1].outputs = [
                _output(transcript_data([replace(excerpt, images=())])),
                *(_output({"image/png": image}) for image in excerpt.images),
            ]
        else:
            cells.append(_v4.new_markdown_cell(f"**{excerpt.title}**\n\n{markup.body(excerpt)}"))

    # In Markdown, so that it is still there to compare with when the code has run again.
    ending = _v4.new_markdown_cell(f"## Stored verdict\n\n{markup.verdict(trial)}")
    data, metadata = plot(trial.measurement)
    if runs:
        outputs = [_output(data, metadata), _output(verdict_data(trial))] if data else []
        cells.append(_v4.new_code_cell("result = kernel.finish()", outputs=outputs))
    elif data:
        ending.source += "\n\n![Resources over time](attachment:resources.png)"
        ending.attachments = {"resources.png": {"image/png": data["image/png"]}}
    kernelspec = {"name": "python3", "display_name": "Python 3 (ipykernel)", "language": "python"}
    return _v4.new_notebook(
        cells=[*cells, ending], metadata={"kernelspec": kernelspec, "language_info": {"name": "python"}}
    )


def confined_source(code: str) -> str:
    """A cell that hands this code to the limited kernel. Without our extension it is an error, and runs nothing."""
    source = f"%%limited {_MAGIC_OPTIONS}\n{code}"
    if code.strip() and printable(code) == code:
        # IPython strips prompts and more before it looks for a magic, so see that the code comes through.
        body = code if code.endswith("\n") else f"{code}\n"
        manager: Any = TransformerManager
        if manager().transform_cell(source) == f"{_call(repr(body))}\n":
            return source
    return _call("".join(f"\n    {line!r}" for line in (code or "\n").splitlines(keepends=True)) + "\n")


def _call(literal: str) -> str:
    return f"get_ipython().run_cell_magic('limited', {_MAGIC_OPTIONS!r}, {literal})"


def _opening(
    profile: Profile, demand: Demand | None, confinement: Confinement, files: Mapping[str, object]
) -> str:
    limits = "".join(f"    {name}={getattr(profile, name)!r},\n" for name in identity(profile))
    # A notebook travels, so it never carries leave to run without isolation.
    confinement = replace(confinement, unconfined=False)
    arguments = [value for value in (demand, confinement) if value not in (None, Confinement())]
    names = sorted(["Profile", *(type(value).__name__ for value in arguments)])
    keywords = "".join(f", {type(value).__name__.lower()}={value!r}" for value in arguments)
    keywords += f", files={files!r}" if files else ""
    return (
        f"%load_ext circle_kernel\nfrom circle_kernel import {', '.join(names)}\n"
        "from circle_kernel.notebook import Kernel\n\n"
        f"profile = Profile(\n{limits})\nkernel = Kernel(profile{keywords})"
    )


def _output(data: dict[str, Any], metadata: dict[str, Any] | None = None) -> Any:
    return _v4.new_output("display_data", data, metadata=metadata or {})
