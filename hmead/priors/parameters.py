"""The parameters of the priors, each with its range and a line of help."""

from dataclasses import dataclass

from hmead.utils.fields import setting, validate_scalar_fields


@dataclass(frozen=True, kw_only=True)
class Priors:
    """The parameters of the priors on stars, dust and systematic errors.

    All are keyword-only and optional. Lengths are in pc. ``hmead settings`` lists each with its
    default, range and unit, and docs/model.md gives the distributions.

    Raises
    ------
    HmeadError
        If a value is outside its range.

    Examples
    --------
    >>> settings = hmead.Settings(priors=hmead.Priors(bulge=True, binary_fraction=0.5))
    """

    imf_slope: float = setting(2.7, "Slope of the IMF above 1 solar mass.", 1, 4.5)
    imf_middle_slope: float = setting(2.3, "Slope of the IMF from 0.5 to 1 solar mass.", 0, 4)
    imf_low_slope: float = setting(1.3, "Slope of the IMF below 0.5 solar masses.", 0, 4)
    binary_fraction: float = setting(0.4, "Fraction of stars with an unresolved companion.", 0, 1)
    star_formation_decline: float = setting(
        0.0, "E-folds by which the thin disc's star formation fell in 10 Gyr; 0 is constant.", -5, 5
    )
    metallicity: float = setting(0.0, "Mean [Fe/H] of the thin disc at the Sun, in dex.", -1, 0.4)
    metallicity_gradient: float = setting(
        -0.07, "Radial [Fe/H] gradient of the thin disc, in dex/kpc.", -0.25, 0.15
    )
    metallicity_spread: float = setting(
        0.2, "Standard deviation of [Fe/H] in the thin disc, in dex.", 0.01, 0.6
    )
    scale_length: float = setting(3000.0, "Scale length of the thin disc, in pc.", 800, 10_000)
    scale_height: float = setting(300.0, "Scale height of the thin disc, in pc.", 50, 1500)
    truncation_radius: float = setting(
        13_000.0, "Radius where the stellar discs steepen, in pc.", 9000, 30_000
    )
    outer_scale_length: float = setting(
        1200.0, "Additional scale length beyond the truncation radius, in pc.", 300, 10_000
    )
    thick_disc: float = setting(0.06, "Thick-disc stars per thin-disc star at the Sun.", 0, 0.5)
    halo: float = setting(0.003, "Halo stars per thin-disc star at the Sun.", 0, 0.05)
    bulge: bool = setting(False, "Add the barred bulge.")
    warp: bool = setting(False, "Warp the outer disc.")
    flare: bool = setting(False, "Flare the outer disc.")
    density_freedom: float = setting(
        0.7, "Standard deviation of the log stellar density about the Galaxy model.", 0, 3
    )
    dust_density: float = setting(
        0.7, "Extinction of the dust disc at the Sun, in mag/kpc.", 0.01, 10
    )
    dust_scale_length: float = setting(2500.0, "Scale length of the dust disc, in pc.", 800, 10_000)
    dust_scale_height: float = setting(125.0, "Scale height of the dust disc, in pc.", 30, 1000)
    dust_clumpiness: float = setting(
        1.5, "Standard deviation of each log extinction increment about the dust disc.", 0.1, 3
    )
    differential_extinction: float = setting(0.2, "Typical σ_A over mean A.", 0.02, 1)
    luminosity_scatter: float = setting(
        0.1, "Error of a model's absolute magnitude, in mag.", 0.08, 0.5
    )
    error_floor: float = setting(
        0.015, "Prior median of the photometric error floor, in mag.", 0.005, 0.3
    )
    error_floor_freedom: float = setting(
        0.5, "Prior standard deviation of the log error floor.", 0, 1
    )
    zero_point_error: float = setting(0.02, "Error of each band's zero point, in mag.", 0, 0.2)
    law_error: float = setting(
        0.06, "Relative error of the reddening law's colour excesses, band by band.", 0, 0.5
    )
    cool_star_error: float = setting(
        0.04, "Systematic error of cool stars in each band, in mag per 400 K below 4600 K.", 0, 0.3
    )

    def __post_init__(self) -> None:
        validate_scalar_fields(self)
