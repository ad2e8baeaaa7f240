"""Alerts: their rules, the watch that raises them in a commit, and the courier that sends them."""
