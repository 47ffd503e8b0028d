"""Features held in memory, and read again from their file when it changes."""
