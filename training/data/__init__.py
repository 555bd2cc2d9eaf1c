"""Labelled and unlabelled images, from the files on disk to training crops."""
