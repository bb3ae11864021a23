"""Scene and Selection: what the command line, the viewer and evaluation all call."""
