"""Checkpoints and recordings."""
