"""Checks willfit against the real frameworks and real cards. See docs/validation.md."""
