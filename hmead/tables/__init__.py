"""Reading and writing tables in the file formats used in astronomy."""

from hmead.tables.readers import read_table, read_tables

__all__ = ["read_table", "read_tables"]
