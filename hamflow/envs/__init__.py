"""Batched TorchRL environments whose steps take time."""
