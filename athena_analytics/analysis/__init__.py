"""Post-processing of communities: stable ids, summaries, bridge scores and changes."""
