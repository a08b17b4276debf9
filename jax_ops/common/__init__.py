"""What the back ends share with the layers above them. It imports nothing of theirs."""
