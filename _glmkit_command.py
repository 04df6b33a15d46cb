"""The installed ``glmkit`` command. It is outside the package, to catch an interrupt during its import."""

lazy from glmkit.cli import main as run_command


def main() -> int:
    try:
        return run_command()
    except KeyboardInterrupt:
        return 130
