"""Stages that need no code: images, text and top-k labels. Each is a runtime."""
