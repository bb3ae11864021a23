"""From a capture's folder to a `Capture`. Nothing here asks a question or writes a file."""
