"""Pure codecs for the Open Inference Protocol."""
