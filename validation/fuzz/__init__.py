"""Random jobs, scripts and files through the whole program. scripts/fuzz runs it under the sanitizers."""
