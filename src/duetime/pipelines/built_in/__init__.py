"""Stages that need no code: images, text, top-k labels and boxes. Each is a runtime."""
