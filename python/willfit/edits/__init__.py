"""A plan's changes as text in the user's own files. core/plan/edits.h says where each goes."""
