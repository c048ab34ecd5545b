"""The two families of algorithms, and one short file for each member."""
