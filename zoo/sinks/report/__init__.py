"""One offline page about photos of a crowd: a figure to quote, and what it rests on."""
