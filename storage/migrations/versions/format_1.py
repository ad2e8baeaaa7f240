"""The first format. Nothing precedes it, so there is nothing to migrate from."""

revision = "1"
down_revision = None
