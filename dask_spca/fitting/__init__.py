"""The routes, which join passes over the data to the solver."""
