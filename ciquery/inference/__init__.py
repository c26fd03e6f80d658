"""What ciquery guesses about a project. Each file makes one kind of guess from plain values, and gives its reason."""
