"""`hmead inspect`: print the summary of a catalogue."""

from pathlib import Path

import click

from hmead.cli.inputs import Inputs, catalogue_options, read_inputs
from hmead.cli.outputs import FileKind, check_output, output_options


@click.command()
@catalogue_options
@click.option("--every-row", is_flag=True, help="List every unused row, not just the first few.")
@output_options("Also save the catalogue as read (.fits, .ecsv, .csv or .vot).", required=False)
def command(inputs: Inputs, every_row: bool, output: Path | None, overwrite: bool) -> None:
    """Show how a catalogue is read, without fitting it."""
    if output:
        kinds = FileKind.CATALOGUE, FileKind.SIMULATION
        check_output(output, *kinds, overwrite=overwrite, inputs=[*inputs.files, inputs.gaia])
    stars = read_inputs(inputs)
    click.echo(stars.report(every_row))
    if output:
        kind = FileKind.SIMULATION if stars.simulated else FileKind.CATALOGUE
        check_output(output, kind, overwrite=overwrite)
        stars.save(output)
