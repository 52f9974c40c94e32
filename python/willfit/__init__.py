"""Tells whether a language-model job will fit on its GPU, without running it."""
