"""Pure bookkeeping: what a node counts, and the forms in which it reports that."""
