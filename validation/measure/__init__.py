"""Measures jobs on a CUDA card, with the packages of the Python that runs it. It needs no network."""
