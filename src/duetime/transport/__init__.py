"""The HTTP/1.1 server. It has no task, future or timer per request: each would cost as much as a model."""
