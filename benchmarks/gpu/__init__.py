"""One command that tests and measures the CUDA path, on a machine with neither a network nor nerfstudio."""
