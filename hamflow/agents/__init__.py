"""A trained agent, as users call, load and export it."""
