"""The decision log: what a record holds, how it reaches the disk, and how it is replayed."""
