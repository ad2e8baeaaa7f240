"""Alerts: their rules, the watch that raises them inside a commit, and the courier that sends them."""
