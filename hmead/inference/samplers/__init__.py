"""MCMC samplers of the extinction profile's posterior, and their trace."""
