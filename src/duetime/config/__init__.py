"""The configuration file and the flags, as typed settings."""
