"""Writes files so that a reader finds the old content or the new, never a part."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from neutron_recipes.errors import NeutronError, WriteError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    # Not from `tempfile`, whose files only their owner can read.
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        yield draft
        draft.replace(target)
    except NeutronError:
        raise
    except OSError as error:
        raise WriteError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
