"""The format of a command's result, and its rendering and writing."""

from argparse import Namespace
from pathlib import Path

from glmkit.cli.arguments import FORMATS_BY_SUFFIX
from glmkit.cli.terminal import escape_terminal_controls, print_text, write_stdout
from glmkit.errors import GlmkitError
from glmkit.files import write_atomically
from glmkit.report.render import Table, spreadsheet, word

TABLE_FORMATS = ("markdown", "latex", "docx", "xlsx")  # those that only a table has
IMAGE_FORMATS = ("png", "pdf", "svg")


def select_format(args: Namespace) -> str:
    output_format: str | None = args.format or (
        FORMATS_BY_SUFFIX.get(Path(args.output).suffix.lower()) if args.output else "text"
    )
    if output_format is None:
        raise GlmkitError(
            f"Cannot infer the format of {args.output}. Give --format, or end it in "
            f"{', '.join(FORMATS_BY_SUFFIX)}."
        )
    if output_format in ("docx", "xlsx", *IMAGE_FORMATS) and not args.output:
        raise GlmkitError(
            f"A {output_format} file cannot be printed. Name it, as in --output result.{output_format}."
        )
    return output_format


def render_table(table: Table, output_format: str) -> str | bytes:
    match output_format:
        case "docx":
            return word.render(table)
        case "xlsx":
            return spreadsheet.render_excel(table)
        case "html":
            return table.to_html(standalone=True)
    text: str = getattr(table, f"to_{output_format}")()
    return text.rstrip("\n") + "\n"


def write_result(result: str | bytes, output_format: str, path: str | None) -> None:
    """Write `result` to `path`, or to standard output if that is None."""
    if path:
        # Without a byte-order mark, Excel garbles a CSV file's accents.
        write_atomically(path, _encode_result(result, "utf-8-sig" if output_format == "csv" else "utf-8"))
    elif output_format == "text":
        print_text(str(result).rstrip("\n"))
    elif output_format == "json":  # It has its own escapes.
        write_stdout(_encode_result(result, "utf-8"))
    else:
        write_stdout(escape_terminal_controls(_encode_result(result, "utf-8")))


def _encode_result(result: str | bytes, encoding: str) -> bytes:
    return result if isinstance(result, bytes) else result.encode(encoding, "backslashreplace")
