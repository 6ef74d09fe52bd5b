"""The ``hmead serve`` command."""

import os
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from threading import Thread

import click
lazy import panel as pn

from hmead.errors import HmeadError
lazy from hmead.fitting.run import fit
lazy from hmead.inference.samplers.registry import is_compiled
lazy from hmead.maps.example import example_map
lazy from hmead.samples import load_sample
lazy from hmead.widgets import TITLE, Dashboard
lazy from hmead.widgets.server.sessions import SessionManager

_LOOPBACK_ADDRESSES = ("127.0.0.1", "localhost", "::1")
_WARM_UP_STAR_COUNT = 60
_WARM_UP_SETTINGS: dict[str, dict] = {  # by sampler
    "fast": {"min_ess": 50, "max_draws": 50},
    "gibbs": {"iterations": 200, "burn_in": 100, "thin": 10},
}


@click.command()
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A directory of catalogues, saved fits and maps to offer. Visitors can reach no other.",
)
@click.option("--port", type=click.IntRange(1, 65535), default=5006, show_default=True)
@click.option(
    "--address",
    default="127.0.0.1",
    show_default=True,
    help="Where to listen. 0.0.0.0 lets other machines in, with no login.",
)
@click.option(
    "--host",
    "hosts",
    metavar="NAME[:PORT]",
    multiple=True,
    help="A name that visitors type to reach this machine, besides localhost.",
)
@click.option("--show/--no-show", default=True, help="Open a browser.  [default: show]")
def command(data: Path | None, port: int, address: str, hosts: tuple[str, ...], show: bool) -> None:
    """Open the dashboard."""
    click.echo("Starting the dashboard...", err=True)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the thread pool fills the cores
    is_shared = bool(hosts) or address not in _LOOPBACK_ADDRESSES
    manager = SessionManager(partial(Dashboard, data_folder=data, is_shared=is_shared))
    names = ["localhost", "127.0.0.1", address, *hosts]
    origins = [*hosts, *(f"{name}:{port}" for name in names if ":" not in name)]
    try:
        server = pn.serve(
            manager.get_current_page,
            port=port,
            address=address,
            websocket_origin=origins,
            title=TITLE,
            start=False,
            show=False,
            verbose=False,
            check_unused_sessions_milliseconds=2000,
        )
    except OSError as error:
        advice = "Choose another with --port or --address."
        raise HmeadError(
            f"Cannot listen at {address}:{port} ({error.strerror}). {advice}"
        ) from None
    Dashboard(data_folder=data).__panel__().get_root()
    uncompiled = [sampler for sampler in _WARM_UP_SETTINGS if not is_compiled(sampler)]
    if "fast" not in uncompiled:
        _run_warm_up_fits(["fast"])
    if uncompiled:  # the page is usable meanwhile, and its status reads "Compiling"
        click.echo("Compiling the samplers. This happens once, and takes up to a minute.", err=True)
        Thread(target=_run_warm_up_fits, args=[uncompiled], daemon=True).start()
    Thread(target=_warm_up_dereddening, daemon=True).start()
    manager.attach_to_server(server)
    server.start()
    host_name = "localhost" if address in ("127.0.0.1", "0.0.0.0") else address
    click.echo(f"hmead is at http://{host_name}:{port}/ (Ctrl-C ends it)")
    if show:
        server.io_loop.add_callback(server.show, "/")
    with suppress(KeyboardInterrupt):
        server.io_loop.start()


def restart_with_malloc() -> None:
    """Re-execute with one glibc arena as the allocator, so that freed memory can be returned.

    pymalloc keeps a 1 MB arena for one live object, and glibc never empties a secondary arena.
    """
    if sys.platform == "linux" and "PYTHONMALLOC" not in os.environ and "t" not in sys.abiflags:
        command_line = [sys.executable, *sys.orig_argv[1:]]
        allocator = {"PYTHONMALLOC": "malloc", "MALLOC_ARENA_MAX": "1"}
        os.execve(sys.executable, command_line, allocator | os.environ)


def _warm_up_dereddening() -> None:
    """Deredden one target, so that the first upload waits for no import or compilation."""
    example_map().deredden_targets(b"l,b,parallax,parallax_error,gaia_G\n135,0,1,0.1,13\n")


def _run_warm_up_fits(samplers: list[str]) -> None:
    """Run small fits, so that the first visitor waits for no import or compilation."""
    import_module("hmead.widgets.sightline.fit_plots")
    catalogue = load_sample()[:_WARM_UP_STAR_COUNT]
    for sampler in samplers:
        with suppress(HmeadError):
            result = fit(catalogue, seed=1, sampler=sampler, **_WARM_UP_SETTINGS[sampler])
            result.star(int(result.stars["used"].argmax()))
