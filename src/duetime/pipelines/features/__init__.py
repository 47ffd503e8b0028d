"""Stages that look features up in a store."""
