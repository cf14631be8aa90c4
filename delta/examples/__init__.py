"""The example configs, job scripts and notebook.

In a checkout, they are links to configs/, deploy/ and notebooks/.
"""

import shutil
from pathlib import Path

from delta.errors import InputError
from delta.runtime.files import require_writable_folder

PATTERNS = (
    "configs/*.yaml",
    "configs/*.json",
    "deploy/*.sbatch",
    "deploy/*.service",
    "notebooks/*.ipynb",
)


def copy_examples(folder: Path) -> dict[str, bool]:
    """Copy the examples into a folder, and return for each name whether it was written.

    A file that is there already is never replaced.
    """
    require_writable_folder(folder, "DIR")
    here = Path(__file__).parent
    written = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for example in (path for pattern in PATTERNS for path in sorted(here.glob(pattern))):
            copy = folder / example.name
            written[example.name] = not (copy.exists() or copy.is_symlink())
            if written[example.name]:
                shutil.copyfile(example, copy)
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}): choose another") from None
    return written
