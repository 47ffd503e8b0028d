"""The one reader of the data files that users hand over."""
