"""From what a user names to upright pictures."""
