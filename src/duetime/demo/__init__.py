"""`duetime demo`: an edge node, a central node and the link between them, all on this machine."""
