"""A user and 200 candidates through `fraud`, and the best ten back.

The user's 10 features are a hash in Redis, on the load's core. Each ad's 20 are a row of a table in the
node's memory, and 1 candidate in 100 is not there. All of it is synthetic, from a fixed seed.
"""
