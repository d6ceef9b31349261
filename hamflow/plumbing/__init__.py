"""Files, processes, signals and random streams. Nothing here knows of reinforcement learning."""
