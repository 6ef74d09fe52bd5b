"""Numba kernels of the cluster model. A NaN is a value that was not measured."""

import math
from typing import NamedTuple

import numpy as np

from hmead.inference.kernels.compilation import jit_kernel

_LOG_2PI = math.log(2 * math.pi)
_MAX_ANCHOR_CHI2 = 14.0  # components farther from a star's anchor magnitude are skipped
_SHORTLIST_WIDTH = 0.3  # mag; stars within it of each other share a list of components
_MIN_LOG_RESPONSIBILITY = -7.0  # relative to the best component; lower ones add no gradient


class Components(NamedTuple):
    """A Gaussian mixture over apparent magnitudes: every template at every extinction node.

    A component's covariance is the star's noise plus three factors: the template's extent along the
    isochrone, a scatter in luminosity, and the node's width in A.
    """

    mean: np.ndarray  # (node, template, band)
    slope: np.ndarray  # (node, template, band) derivative of the mean by A
    tangent: np.ndarray  # (template, band)
    grey_width: np.ndarray  # (template,)
    node_width: np.ndarray  # (node,)
    node_extinction: np.ndarray  # (node,)
    log_weight: np.ndarray  # (node, template)
    noise_class: np.ndarray  # (template,) integer
    class_variance: (
        np.ndarray
    )  # (noise class,) ascending; added to the star's variance in every band
    segment: np.ndarray  # (template,) integer, ascending
    mean_features: np.ndarray  # (segment, feature) coefficients of the offsets of the mean
    mean_derivatives: np.ndarray  # (template, log age | [Fe/H] | log Teff, band)
    weight_features: np.ndarray  # (template, feature) averaged under the responsibilities
    width_derivatives: np.ndarray  # (template, feature) of the log of `grey_width`


class Expectations(NamedTuple):
    """Each star's log density, and its derivatives: means under the responsibilities."""

    log_density: np.ndarray  # (star,)
    offsets: np.ndarray  # (star, mean feature and then A, band)
    isochrone: np.ndarray  # (star, log age | [Fe/H] | log Teff)
    weight: np.ndarray  # (star, feature)
    width: np.ndarray  # (star, feature)
    nodes: np.ndarray  # (star, by its A | by the log of its width, node)
    noise: np.ndarray  # (star, noise class) by `class_variance`
    extinction: np.ndarray  # (star, first | second moment)
    residual: np.ndarray  # (star, band) observed minus model


def integrate_components(
    components: Components,
    mag: np.ndarray,
    variance: np.ndarray,
    anchor: np.ndarray,
    with_derivatives: bool = True,
) -> Expectations:
    """Sum the mixture for (star, band) magnitudes and variances, and (star,) anchor bands."""
    shapes = [
        (),
        (components.mean_features.shape[1] + 1, mag.shape[1]),
        (components.mean_derivatives.shape[1],),
        (components.weight_features.shape[1],),
        (components.width_derivatives.shape[1],),
        (2, len(components.node_width)),
        components.class_variance.shape,
        (2,),
        (mag.shape[1],),
    ]
    out = Expectations(*(np.zeros((len(mag), *shape)) for shape in shapes))
    order = np.lexsort([mag[np.arange(len(mag)), anchor], anchor])
    total_variance = variance[:, None] + components.class_variance[:, None]
    is_measured = np.isfinite(mag)[:, None]
    precision = np.where(is_measured, 1 / total_variance, 0)
    log_norm = -np.log(2 * np.pi * total_variance).sum(2, where=is_measured) / 2
    stars = order, np.nan_to_num(mag), precision, precision.sum(2), log_norm, anchor
    size = components.log_weight.size
    scratch = np.empty((size, 10)), *np.empty((2, size, 2), np.uint64), np.zeros(mag.shape[1])
    _integrate_components(components, stars, scratch, with_derivatives, out)
    return out


@jit_kernel
def _integrate_components(
    components: Components, stars: tuple, scratch: tuple, with_derivatives: bool, out: Expectations
) -> None:
    """The factors are eliminated with the Woodbury identity, by a 3 × 3 LDLᵀ factorisation."""
    mean, slope, tangent, grey_width, node_width, node_extinction, log_weight = components[:7]
    noise_class, _, segment, mean_features, mean_derivatives = components[7:12]
    weight_features, width_derivatives = components[12:]
    order, mag, precision, total_precision, log_norm, anchor = stars
    factors, shortlist, accepted, segment_score = scratch
    log_density, offsets, isochrone, weight, width, nodes, noise, extinction, residual = out
    band_count, listed_count, listed_band, low, high = mag.shape[1], 0, -1, 0.0, 0.0
    for i in order:
        a = anchor[i]
        margin = math.sqrt(_MAX_ANCHOR_CHI2 / precision[i, -1, a])
        if a != listed_band or mag[i, a] - margin < low or mag[i, a] + margin > high:
            listed_count, listed_band = 0, a
            low, high = mag[i, a] - 1.5 * margin, mag[i, a] + margin + _SHORTLIST_WIDTH
            for t in range(len(grey_width)):
                for k in range(len(node_width)):
                    gap = abs(mean[k, t, a] - (low + high) / 2) - (high - low) / 2
                    spread = grey_width[t] ** 2 + tangent[t, a] ** 2
                    spread += (node_width[k] * slope[k, t, a]) ** 2
                    if gap * abs(gap) < _MAX_ANCHOR_CHI2 * spread:
                        shortlist[listed_count, 0], shortlist[listed_count, 1] = k, t
                        listed_count += 1
        count, best = 0, -1e4
        for n in range(listed_count):
            node, template = shortlist[n, 0], shortlist[n, 1]
            c, g, sigma = noise_class[template], grey_width[template], node_width[node]
            spread = g * g + tangent[template, a] ** 2 + (sigma * slope[node, template, a]) ** 2
            distance = (mag[i, a] - mean[node, template, a]) ** 2
            if (distance - _MAX_ANCHOR_CHI2 * spread) * precision[i, c, a] > _MAX_ANCHOR_CHI2:
                continue
            gu = gv = uu = uv = vv = rg = ru = rv = rr = 0.0
            for b in range(band_count):
                r, w = mag[i, b] - mean[node, template, b], precision[i, c, b]
                u, v = tangent[template, b], slope[node, template, b] * sigma
                gu, gv, rg, rr = gu + w * u, gv + w * v, rg + w * r, rr + w * r * r
                uu, uv, vv = uu + w * u * u, uv + w * u * v, vv + w * v * v
                ru, rv = ru + w * r * u, rv + w * r * v
            gu, gv, rg = gu * g, gv * g, rg * g
            d0 = 1 / (1 + total_precision[i, c] * g * g)
            l10, l20 = gu * d0, gv * d0
            d1 = 1 / (1 + uu - l10 * gu)
            l21 = (uv - l20 * gu) * d1
            d2 = 1 / (1 + vv - l20 * gv - l21 * (uv - l20 * gu))
            y1 = ru - l10 * rg
            y2 = rv - l20 * rg - l21 * y1
            value = log_weight[node, template] + log_norm[i, c] - log_norm[i, 0]
            value -= (rr - rg * rg * d0 - y1 * y1 * d1 - y2 * y2 * d2) / 2
            if value < best + _MIN_LOG_RESPONSIBILITY - 3:
                continue
            value += math.log(d0 * d1 * d2) / 2
            if value > best:
                best = value
            z2 = y2 * d2
            z1 = y1 * d1 - l21 * z2
            z0 = rg * d0 - l10 * z1 - l20 * z2
            for j, item in enumerate((value, z0, z1, z2, d0, d1, d2, l10, l20, l21)):
                factors[count, j] = item
            accepted[count, 0], accepted[count, 1] = node, template
            count += 1
        total = 1e-300
        for n in range(count):
            factors[n, 0] = math.exp(factors[n, 0] - best)
            total += factors[n, 0]
        log_density[i] = best + math.log(total) + log_norm[i, 0]
        for n in range(count * with_derivatives):
            node, template = accepted[n, 0], accepted[n, 1]
            if factors[n, 0] > math.exp(_MIN_LOG_RESPONSIBILITY):
                p, z0, z1, z2 = factors[n, 0] / total, factors[n, 1], factors[n, 2], factors[n, 3]
                d0, d1, d2 = factors[n, 4], factors[n, 5], factors[n, 6]
                l10, l20, l21 = factors[n, 7], factors[n, 8], factors[n, 9]
                c, g, sigma = noise_class[template], grey_width[template], node_width[node]
                A = node_extinction[node] + sigma * z2
                by_noise = by_extinction = by_age = by_feh = by_teff = 0.0
                for b in range(band_count):
                    w, u = precision[i, c, b], tangent[template, b]
                    v = slope[node, template, b] * sigma
                    r = mag[i, b] - mean[node, template, b] - g * z0 - u * z1 - v * z2
                    score, y1 = w * r, u - l10 * g
                    y2 = v - l20 * g - l21 * y1
                    leverage = g * g * d0 + y1 * y1 * d1 + y2 * y2 * d2
                    by_noise += score * score - w + w * w * leverage
                    by_extinction += score * slope[node, template, b]
                    by_age += score * mean_derivatives[template, 0, b]
                    by_feh += score * mean_derivatives[template, 1, b]
                    by_teff += score * mean_derivatives[template, 2, b]
                    offsets[i, -1, b] += p * (score * A - w * sigma * y2 * d2)
                    segment_score[b] += p * score
                    residual[i, b] += p * r
                noise[i, c] += p * by_noise / 2
                isochrone[i, 0] += p * by_age
                isochrone[i, 1] += p * by_feh
                isochrone[i, 2] += p * by_teff
                grey_score = z0 * z0 + d0 + l10 * l10 * d1 + (l10 * l21 - l20) ** 2 * d2 - 1
                for f in range(width_derivatives.shape[1]):
                    width[i, f] += p * grey_score * width_derivatives[template, f]
                for f in range(weight_features.shape[1]):
                    weight[i, f] += p * weight_features[template, f]
                nodes[i, 0, node] += p * by_extinction
                nodes[i, 1, node] += p * (z2 * z2 + d2 - 1)
                extinction[i, 0] += p * A
                extinction[i, 1] += p * (A * A + sigma * sigma * d2)
            if n == count - 1 or segment[accepted[n + 1, 1]] != segment[template]:
                for b in range(band_count):
                    for f in range(mean_features.shape[1]):
                        offsets[i, f, b] += segment_score[b] * mean_features[segment[template], f]
                    segment_score[b] = 0


def evaluate_gaussians(
    values: np.ndarray,
    variance: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    log_density: np.ndarray,
    scores: np.ndarray,
    precisions: np.ndarray,
) -> None:
    """Evaluate Gaussians, convolved with each star's noise, on its measured dimensions.

    Fills `log_density` (component, star), its gradient by the mean `scores` (component, star,
    dimension), and the inverse covariances `precisions` (component, star, dimension, dimension).
    The last two must be zero on entry, or empty to skip them.
    """
    size = values.shape[1]
    scratch = np.empty(size, np.uint64), *np.zeros((2, size, size)), np.empty(size)
    _evaluate_gaussians(
        values, variance, means, covariances, scratch, log_density, scores, precisions
    )


@jit_kernel
def _evaluate_gaussians(
    values: np.ndarray,
    variance: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    scratch: tuple,
    log_density: np.ndarray,
    scores: np.ndarray,
    precisions: np.ndarray,
) -> None:
    size, (measured, factor, inverse, whitened) = values.shape[1], scratch
    for i in range(len(values)):
        count = 0
        for d in range(size):
            if not math.isnan(values[i, d]):
                measured[count] = d
                count += 1
        for k in range(len(means)):
            chi2, determinant = 0.0, 1.0
            for a in range(count):
                residual = values[i, measured[a]] - means[k, measured[a]]
                for b in range(a + 1):
                    entry = covariances[k, measured[a], measured[b]]
                    for c in range(b):
                        entry -= factor[a, c] * factor[b, c]
                    if b < a:
                        factor[a, b] = entry * inverse[b, b]
                        residual -= factor[a, b] * whitened[b]
                    else:
                        entry = math.sqrt(entry + variance[i, measured[a]])
                        inverse[a, a], determinant = 1 / entry, determinant * entry
                whitened[a] = residual * inverse[a, a]
                chi2 += whitened[a] ** 2
            log_density[k, i] = -(chi2 + count * _LOG_2PI) / 2 - math.log(determinant)
            if len(scores) == 0:
                continue
            for a in range(count):
                for b in range(a):
                    entry = 0.0
                    for c in range(b, a):
                        entry -= factor[a, c] * inverse[c, b]
                    inverse[a, b] = entry * inverse[a, a]
            for a in range(count):
                for b in range(a + 1):
                    scores[k, i, measured[b]] += inverse[a, b] * whitened[a]
                    entry = 0.0
                    for c in range(a, count):
                        entry += inverse[c, a] * inverse[c, b]
                    precisions[k, i, measured[a], measured[b]] = entry
                    precisions[k, i, measured[b], measured[a]] = entry
