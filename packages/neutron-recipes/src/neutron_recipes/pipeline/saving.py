"""The session that `export_model` returns."""

import os
import shutil
import tempfile
import warnings
from pathlib import Path

from executorch.export import ExportSession

from neutron_recipes.errors import ConfigError
from neutron_recipes.upstream.private_names import ExperimentalWarning
from neutron_recipes.writing import replacing, together

# Deriving from an experimental class warns, which would stop an import under `-W error`.
with warnings.catch_warnings():
    warnings.simplefilter("ignore", ExperimentalWarning)

    class SafelySavingSession(ExportSession):
        """ExecuTorch's `save_to_pte` only logs a failure, and leaves a part of the file."""

        def save_to_pte(self, output_name: str | os.PathLike[str]) -> None:
            """Write the program, adding `.pte` to a name that lacks it, or raise `WriteError`."""
            name = os.fspath(output_name)
            if not name:
                raise ConfigError("save_to_pte needs a file name.")
            program = self.get_executorch_program_manager()
            with together(), replacing(name.removesuffix(".pte") + ".pte") as draft:
                with draft.open("wb") as file:
                    program.write_to_file(file)
                # Like `save_pte_program`, put any external weights in the working directory.
                with tempfile.TemporaryDirectory() as folder:
                    program.write_tensor_data_to_file(folder)
                    for weights in Path(folder).iterdir():
                        with replacing(weights.name) as copy:
                            shutil.copyfile(weights, copy)
