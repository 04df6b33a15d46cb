"""Execute the notebooks, each in an empty temporary directory, and fail if any cell does."""

import argparse
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from traitlets.config import Config

CELL_TIMEOUT_SECONDS = 120


def execute_notebook(path: Path) -> nbformat.NotebookNode:
    """Return the notebook with fresh outputs, and no metadata about this run or this machine."""
    notebook: nbformat.NotebookNode = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
    with tempfile.TemporaryDirectory() as directory:
        config = Config()
        if sys.platform != "win32":  # the kernel then opens no network port
            config.KernelManager.update(transport="ipc", ip=str(Path(directory, "kernel")))
        client = NotebookClient(
            notebook, config=config, timeout=CELL_TIMEOUT_SECONDS, record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=directory)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    return notebook


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all in this directory")
    parser.add_argument("--write", action="store_true", help="store the outputs in the notebooks")
    arguments = parser.parse_args()

    failed = False
    for path in arguments.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
        try:
            notebook = execute_notebook(path)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            print(f"FAILED {path.name}\n{error}", file=sys.stderr)
            failed = True
            continue
        if arguments.write:
            nbformat.write(notebook, path)  # type: ignore[no-untyped-call]
        print(f"ok     {path.name}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
