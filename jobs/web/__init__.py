"""The HTTP API and the dashboard: a thin front on the advance step and the store's queries."""
