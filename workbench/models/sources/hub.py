"""Fetching files from the Hugging Face hub, and telling a file that isn't there from a failed connection."""

from __future__ import annotations

from pathlib import Path

from workbench.logs import ignoring, log_ignored
from workbench.models.load_errors import load_errors, optional_package

_ADVICE = "Check the name and the connection. A gated model needs `hf auth login`."


def fetch(repository: str, file: str, revision: str | None = None) -> Path | None:
    """Return the path of a file in the hub's cache, after downloading it. None if the repository lacks it."""
    hub = optional_package("huggingface_hub")
    with load_errors(f"Can't fetch hf:{repository}", _ADVICE, code="download-failed"):
        try:
            return Path(hub.hf_hub_download(repository, file, revision=revision))
        except hub.errors.EntryNotFoundError as error:
            # A mirror's plain 404 is reported like a lost connection. Its list of files tells the two apart.
            if not isinstance(error, hub.errors.RemoteEntryNotFoundError) and not _lacks(repository, file):
                raise
            log_ignored(f"hf:{repository} has no {file}, so there is nothing to read.")
            return None


def _lacks(repository: str, file: str) -> bool:
    files = files_in(repository)
    return bool(files) and file not in files


def files_in(repository: str) -> list[str]:
    """List a repository's files. The list is empty if the hub doesn't give it."""
    with ignoring(Exception, outcome=f"The files of hf:{repository} can't be listed."):
        return sorted(optional_package("huggingface_hub").list_repo_files(repository))
    return []


def onnx_files_in(repository: str) -> list[str]:
    """List a repository's ONNX files. The shortest come first, since the others are mostly variants."""
    return sorted((file for file in files_in(repository) if file.lower().endswith(".onnx")), key=len)
