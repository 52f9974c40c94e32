"""Runs a job and samples its memory. What the samples mean is decided in core/recordings."""
