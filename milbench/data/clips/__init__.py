"""Listing a user's own clips or pictures. Both are `Clip`s, and are listed alike."""
