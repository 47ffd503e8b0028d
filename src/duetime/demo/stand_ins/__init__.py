"""What the demo's nodes serve: models that sleep where real ones would wait for an accelerator."""
