"""How close a program is to the float model: the judge, labels, and the error by layer."""
