"""The ``glmkit`` command."""

import gc
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from glmkit.cli.arguments import parse_arguments
from glmkit.cli.terminal import print_diagnostic
from glmkit.errors import GlmkitError, collect_warnings
lazy from glmkit.cli.fit import run_fit
lazy from glmkit.cli.predict import run_predict
lazy from glmkit.cli.scan import run_scan
lazy from glmkit.cli.table_one import run_table_one


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        args = parse_arguments(argv)
        match args.command:  # A dict would import every command.
            case "fit":
                run_command = run_fit
            case "table-one":
                run_command = run_table_one
            case "scan":
                run_command = run_scan
            case _:
                run_command = run_predict
        if argv is None:  # The command owns the process. Skip garbage collection of the imported modules.
            gc.freeze()
        with _print_warnings():
            run_command(args)
    except GlmkitError as error:
        print_diagnostic("error", str(error))
        return 1
    except MemoryError:
        print_diagnostic(
            "error", "Out of memory. Split the table into a directory of files, which is read in partitions."
        )
        return 1
    except BrokenPipeError:  # The consumer, such as `head`, has exited. The flush at exit must not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print_diagnostic("error", "Interrupted.")
        return 130
    return 0


@contextmanager
def _print_warnings() -> Iterator[None]:
    """Print each distinct warning of the context as one line, when it exits."""
    other_messages: list[Warning | str] = []  # From other libraries, and from worker threads.

    def record_warning(message: Warning | str, *details: object, **keywords: object) -> None:
        other_messages.append(message)

    original_handler, warnings.showwarning = warnings.showwarning, record_warning
    with collect_warnings() as messages:
        try:
            yield
        finally:
            warnings.showwarning = original_handler
            for message in dict.fromkeys(map(str, [*messages, *other_messages])):
                print_diagnostic("warning", message)
