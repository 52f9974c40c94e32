"""Presentations of an answer."""
