"""The reports as HTML: one file that loads nothing. Only the chart needs its script."""
