"""Files from the Hugging Face hub. A test that needs one skips when it can be neither fetched nor found."""

import pytest
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError


def hub_file(repository, filename):
    """The path of the file in the hub's local cache. Call it inside a test or a fixture."""
    obstacle = _obstacle(repository, filename)
    try:
        return hf_hub_download(repository, filename, local_files_only=obstacle is not None)
    except LocalEntryNotFoundError:
        pytest.skip(f"{repository} on the Hugging Face hub is out of reach: {obstacle!r}")


def _obstacle(repository, filename):
    """Why the hub cannot give the file, or None. It asks once, where a download retries for half a minute."""
    try:
        get_hf_file_metadata(hf_hub_url(repository, filename), timeout=10)
    except EntryNotFoundError:  # the hub answered, and the test names a file that is not there
        raise
    except Exception as error:  # the hub's HTTP library, and so its errors, differ between its versions
        return error
    return None
