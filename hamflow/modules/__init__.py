"""Networks and policies. They take raw observations and work in the user's units."""
