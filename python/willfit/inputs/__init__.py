"""Files, models and the machine, as plain data for the core."""
