"""The public ops: check the arguments once, then run the kernel of a backend."""
