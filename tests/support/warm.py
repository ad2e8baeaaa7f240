"""Importing this loads the compiled learner and the libraries that commands import late."""

from importlib import import_module

from betatrail.stream import RLS

RLS(window=2).trace([[1.0]], [1.0])
for name in ("yfinance", "betatrail.jobs.daemon", "betatrail.jobs.ingest", "betatrail.stream.sources.yahoo"):
    import_module(name)
