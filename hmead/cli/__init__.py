"""The `hmead` command. Subcommands import NumPy and astropy lazily, so that --help is fast."""

import atexit
import gc
import os
import sys
from importlib import import_module
from pathlib import Path

import click

from hmead import __version__
from hmead.cli.serve import restart_with_malloc
from hmead.errors import HmeadError

COMMANDS: list[str] = [
    "serve",
    "fit",
    "export",
    "deredden",
    "distance",
    "settings",
    "simulate",
    "inspect",
    "fetch",
    "match",
    "map",
]


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def hmead() -> None:
    """Dust extinction against distance, from the photometry of a field of stars."""


for _name in COMMANDS:
    hmead.add_command(import_module(f"hmead.cli.{_name}").command, _name)


def _tune_process() -> None:
    """Cut about a second of start-up and shutdown from a process that runs one command."""
    gc.set_threshold(100_000)  # imports allocate many objects, but no garbage
    atexit.register(gc.freeze)
    if sys.argv[1:2] == ["fit"]:  # ArviZ's diagnostics work without xarray, but load it if they can
        sys.modules.setdefault("xarray", None)  # type: ignore[arg-type]
    if sys.argv[1:2] == ["match"]:  # it has no large matrices, and idle BLAS threads spin at import
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main(args: list[str] | None = None) -> None:
    """Run the subcommand in `args` (default: `sys.argv`), and exit with one line on user error."""
    if args is None:
        _tune_process()
        # Re-execute only the hmead executable: a program that calls `main` must not run twice.
        is_executable = any(
            Path(sys.argv[0]).match(name) for name in ("hmead", "hmead/__main__.py")
        )
        if is_executable and sys.argv[1:2] == ["serve"]:
            restart_with_malloc()
    try:
        hmead.main(args, "hmead", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        sys.exit(f"hmead: {error.format_message()}")
    except click.Abort:
        sys.exit("hmead: interrupted")
    except (HmeadError, OSError) as error:
        sys.exit(f"hmead: {error}")
