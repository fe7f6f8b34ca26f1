"""The steps that assign roles to the columns of a `Source` and read their values."""
