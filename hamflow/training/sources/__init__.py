"""Where transitions come from: an environment or a log, behind the interface in `base`."""
