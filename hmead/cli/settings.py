"""`hmead settings`: list the settings and priors."""

import json
from dataclasses import fields

import click

lazy from hmead.priors import Priors
lazy from hmead.settings import Settings


@click.command()
def command() -> None:
    """List the settings and priors that --set can change, with their defaults."""
    for field in (*fields(Settings), *fields(Priors)):
        if "help" in field.metadata:
            click.echo(
                f"{field.name}={json.dumps(field.default)}".ljust(32) + field.metadata["help"]
            )
