"""`duetime replay`: a decision log through a pipeline again, with no port and no feature store."""
