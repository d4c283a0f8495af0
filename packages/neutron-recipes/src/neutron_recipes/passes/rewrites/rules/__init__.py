"""One rule to a module, in the shape of `rewrites.schedule.Rule`."""
