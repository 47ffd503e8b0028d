"""Pure scheduling: time comes in as an argument, and decisions go out as data."""
