"""Sockets: the HTTP and gRPC servers, and pools of connections to other servers."""
