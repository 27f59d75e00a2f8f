"""Random graphs, built for every target under random options and flags, against oracles. See docs/development.md."""
