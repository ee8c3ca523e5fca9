"""Finds the outliers and duplicates in a folder of which no part is known to be clean."""
