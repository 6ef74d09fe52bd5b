"""Regenerate the README's figure: python docs/plot_readme_figure.py"""

from pathlib import Path

from matplotlib.figure import Figure

import hmead


def plot_figure(fit):
    figure = Figure((9, 3.3), layout="constrained")
    fit.plot("A_V", ax=figure.subplots())
    figure.savefig(Path(__file__).parent / "images/ngc103.png", dpi=110)


if __name__ == "__main__":
    plot_figure(hmead.fit(hmead.load_sample("ngc103"), seed=1))
