"""Pure decisions: which place answers a request, when it gets a backup, and which places are sick."""
