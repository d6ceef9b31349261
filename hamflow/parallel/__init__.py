"""Running many things: sweeps, and the two flows of the main job."""
