"""The faults that give wrong programs. A module says how to see, tell and mend one kind."""
