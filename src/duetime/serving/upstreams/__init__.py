"""Other servers, as places that answer."""
