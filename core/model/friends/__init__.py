"""Friend files: corrected objects, one entry for each entry of their source."""
