"""What was found, and what builds up over frames."""
