"""One reader for each file format. Readers return a `Source` and assign no column roles."""
