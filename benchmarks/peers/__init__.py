"""The servers that Duetime is measured against. The two handlers here run in the peers' own environment."""
