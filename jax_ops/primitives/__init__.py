"""One class for each kernel: its signature, its problem for the planner, and its derivative."""
