"""Running the engine on images of any size and number, in chunks of one shape."""
