"""Commands that measure the project. Run them from the root of the repository."""
