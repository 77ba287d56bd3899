"""What both ends of the protocol need: arrays, settings and errors, to and from messages."""
