"""The sample sightlines that ship with hmead."""

from dataclasses import dataclass
from pathlib import Path

from hmead.catalogue import Catalogue, read_catalogue
from hmead.simulation import Cloud, Scene
from hmead.utils.fields import make_value_error

# It is inside the package in a wheel, and next to the package in a clone.
SAMPLE_DIRECTORY = next(
    directory
    for directory in (parent / "sample_data" for parent in Path(__file__).parents[:2])
    if directory.is_dir()
)
SEED = 2012
# The directions and sizes of Figure 9 of Sale (2012). The clouds are fictitious.
SCENES = {
    f"simulated_l{l:03}": Scene(
        l=l, b=b, n_stars=star_count, clouds=clouds, limits=(13, 20.5), parallax=True
    )
    for l, b, star_count, clouds in [
        (180, 0, 977, [Cloud(1800, 0.7)]),
        (135, 2, 1246, [Cloud(900, 0.5), Cloud(2400, 0.6)]),
        (90, 2, 1766, [Cloud(1400, 0.6), Cloud(3500, 0.9, 60)]),
    ]
}


@dataclass(frozen=True)
class Sample:
    """A sample catalogue's file."""

    name: str
    path: Path
    scene: Scene | None  # the true sightline, if it is simulated

    def read(self) -> Catalogue:
        """Read the catalogue."""
        return read_catalogue(self.path)


def samples() -> dict[str, Sample]:
    """Return the samples by name: first the simulated ones, then the real."""
    names = dict.fromkeys([*SCENES, *sorted(path.stem for path in SAMPLE_DIRECTORY.glob("*.ecsv"))])
    return {
        name: Sample(name, SAMPLE_DIRECTORY / f"{name}.ecsv", SCENES.get(name)) for name in names
    }


def load_sample(name: str = "simulated_l180") -> Catalogue:
    """Load a catalogue that ships with hmead.

    Parameters
    ----------
    name : str, optional
        A key of ``hmead.samples.samples()``. Those that start with "simulated" are not real stars.

    Returns
    -------
    Catalogue

    Examples
    --------
    >>> len(load_sample("simulated_l180"))
    977
    """
    available = samples()
    if not (isinstance(name, str) and name in available):
        raise make_value_error("name", f"one of the samples ({', '.join(available)})", name)
    return available[name].read()
