"""The splits that come with a user's bags, clips or pictures."""
