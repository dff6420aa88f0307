"""Fetching one file of a Hugging Face data set."""

import re
from pathlib import Path
from urllib.parse import unquote

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.text import warn
from circle_kernel.units import format_size

# pathlib turns `hf://` into `hf:/`.
_ADDRESS = re.compile(
    r"hf://?datasets/(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>refs/\w+/[^/]+|[^/]+))?/(?P<file>.*[^/])"
)


def is_hub_address(source: str | Path) -> bool:
    return str(source).startswith("hf:/")


def fetch(address: str, max_bytes: int) -> Path:
    """The file's copy in the Hugging Face cache, which also serves when the Hub cannot be reached."""
    match = _ADDRESS.fullmatch(address)
    if not match or ".." in match["file"].split("/"):
        raise InputError(f"{address} does not name one file, as hf://datasets/OWNER/NAME/FILE does.")
    import huggingface_hub as hub
    from huggingface_hub import errors

    repo, file, revision = match["repo"], match["file"], unquote(match["revision"] or "main")
    try:
        url = hub.hf_hub_url(repo, file, repo_type="dataset", revision=revision)
        if (hub.get_hf_file_metadata(url).size or 0) > max_bytes:
            raise InputError(f"{address} is larger than the limit of {format_size(max_bytes)}.")
        return Path(hub.hf_hub_download(repo, file, repo_type="dataset", revision=revision))
    except InputError:
        raise
    except errors.HFValidationError as error:
        raise InputError(f"{address}: {repo!r} is not a valid name for a data set.") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(f"{address}: no such data set, or it is private or gated: set HF_TOKEN.") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{address}: the data set has no revision {revision!r}.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(f"{address}: the data set has no file {file!r}.") from error
    except Exception as error:  # the Hub's releases use different HTTP libraries, with no common base
        cached = hub.try_to_load_from_cache(repo, file, repo_type="dataset", revision=revision)
        if isinstance(cached, str):
            warn(f"Cannot fetch {address}: using the cached copy.")
            return Path(cached)
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise CircleKernelError(f"Cannot fetch {address}: {cause}. Download it and give its path.") from error
