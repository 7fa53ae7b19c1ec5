"""Train the network that segments the thecal sac and grades the discs."""
