"""`hmead fit`: infer the extinction profile of one sightline."""

import sys
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import click
lazy from tqdm import tqdm

from hmead.cli.inputs import Inputs, catalogue_options, read_inputs
from hmead.cli.options import settings_options
from hmead.cli.outputs import FileKind, check_output, identify_file, output_options, save_result
from hmead.fitting.stage import Stage
from hmead.utils.text import join_printable_lines
lazy from hmead.fitting.run import start
lazy from hmead.results.storage import check_fit_suffix, is_converged_fit
lazy from hmead.settings import Settings

if TYPE_CHECKING:
    from hmead.fitting.pipeline import Snapshot

NOT_CONVERGED = 3  # the exit status when a fit is saved without having converged
_PROGRESS_FORMAT = "{desc:<22} {percentage:3.0f}%|{bar:30}| {elapsed}{postfix}"


@click.command()
@catalogue_options
@settings_options
@output_options("The FITS file to write the fit to.")
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
def command(inputs: Inputs, settings: Settings, output: Path, overwrite: bool, quiet: bool) -> None:
    """Fit extinction against distance. Several files are rows of one field."""
    check_fit_suffix(output)
    input_paths = [*inputs.files, inputs.gaia, *settings.models.isochrones]
    check_output(output, FileKind.FIT, overwrite=overwrite, inputs=input_paths)
    stars = read_inputs(inputs, [passband.name for passband in settings.models.filters])
    if stars.notes and not quiet:
        click.echo(join_printable_lines(stars.notes), err=True)
    run = start(stars, settings)
    if not quiet and run.snapshot().stage is Stage.COMPILING:
        click.echo("Compiling the sampler. This happens once, and takes half a minute.", err=True)

    with tqdm(total=1.0, bar_format=_PROGRESS_FORMAT, disable=quiet or None, leave=False) as bar:

        def show_progress(snapshot: Snapshot) -> None:
            bar.n, bar.desc = snapshot.progress, snapshot.stage
            diagnostics = f"ESS {snapshot.ess:.0f}, R-hat {snapshot.r_hat:.3f}"
            bar.set_postfix_str(diagnostics if snapshot.ess > 0 else "")

        fit = run.wait(watch=show_progress)
    if run.snapshot().stage is Stage.STOPPED and not overwrite and is_converged_fit(output):
        click.echo(f"hmead: interrupted, so the converged fit in {output} is kept.", err=True)
        output = _choose_interrupted_path(output)
        click.echo(f"hmead: the draws so far go to {output}.", err=True)
    save_result(fit.save, output, ".fits")
    if quiet:
        for warning in fit.warnings:
            click.echo(f"hmead: {warning}", err=True)
    else:
        click.echo(f"{fit.summary()}\nSaved {output}")
    if not fit.converged:
        sys.exit(NOT_CONVERGED)


def _choose_interrupted_path(output: Path) -> Path:
    """Return a path beside `output` that is unused, or holds only an unconverged fit."""
    suffixes = (".interrupted" if number == 1 else f".interrupted{number}" for number in count(1))
    paths = (output.with_suffix(suffix + output.suffix) for suffix in suffixes)
    return next(
        path
        for path in paths
        if identify_file(path) in (FileKind.EMPTY, FileKind.FIT) and not is_converged_fit(path)
    )
