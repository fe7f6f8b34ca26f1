"""From finished runs to a leaderboard, statistical tests and figures."""
