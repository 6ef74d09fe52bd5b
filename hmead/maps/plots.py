"""The Matplotlib figure of a map."""

import astropy.units as u
import numpy as np
from matplotlib.figure import Figure

from hmead.maps.dust_map import DustMap
from hmead.maps.projections import (
    compute_colour_limit,
    compute_footprint,
    compute_sky_indices,
    project_face_on,
    render_sky_image,
)
from hmead.utils.plotting import create_figure


def plot_map(dust: DustMap, distance: u.Quantity, band: str | None = None) -> Figure:
    """Draw the extinction to `distance` on the sky, and the dust density face-on."""
    quantity = dust.parse_quantity(band)
    figure = create_figure(figsize=(8.5, 6))
    sky_axes, face_on_axes = figure.subplots(2)
    box, extinction = (
        compute_footprint(dust),
        dust.query_sightlines(np.arange(len(dust)), distance, band),
    )
    image = render_sky_image(
        extinction.value.value, extinction.reliable, compute_sky_indices(dust, box)
    )
    artist = sky_axes.imshow(
        image, "magma_r", vmin=0, origin="lower", extent=box, interpolation="none"
    )
    figure.colorbar(artist, label=f"{quantity.label} (mag)", shrink=0.8)
    sky_axes.set(xlim=box[1::-1], xlabel="l (deg)", ylabel="b (deg)")
    sky_axes.set_title(
        f"{dust.title}, out to {distance:g}; hatched if unreliable", parse_math=False
    )

    projection = project_face_on(dust)
    image = projection.density * quantity.convert(np.ones(1))
    artist = face_on_axes.imshow(
        image,
        "magma_r",
        vmin=0,
        vmax=compute_colour_limit(image),
        origin="lower",
        extent=projection.box,
    )
    figure.colorbar(artist, label="Dust (mag / kpc)", shrink=0.8)
    face_on_axes.set(xlabel=projection.labels[0], ylabel=projection.labels[1], title="Face-on")
    return figure
