"""One description of a lowered program."""
