"""From labelled images to batches of spoiled crops."""
