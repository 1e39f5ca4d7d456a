"""Getting an example that a model runs on: the one that was given, a usual one, or a recorded one."""
