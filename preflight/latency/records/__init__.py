"""Request records: as columns to compute with, and in the files that people keep them in."""

from .columns import Records
from .files import read_records, require_replaceable, write_records

__all__ = ["Records", "read_records", "require_replaceable", "write_records"]
