"""One declaration for each operation, written over bare arrays."""
