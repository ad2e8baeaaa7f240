"""The one reader that turns files, frames and JSON records into batches of observations."""

from betatrail.stream.files.reading import Dialect, Recording, read_file, read_more
from betatrail.stream.files.records import read_records

__all__ = ["Dialect", "Recording", "read_file", "read_more", "read_records"]
