"""Components, formatting, plots and background tasks shared by the tabs."""
