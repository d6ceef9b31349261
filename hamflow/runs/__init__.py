"""The run folder: its files, its checkpoints and their formats."""
