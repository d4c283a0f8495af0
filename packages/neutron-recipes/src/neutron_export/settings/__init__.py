"""The settings file. Its keys are the command's own arguments, so a new flag needs no code here."""
