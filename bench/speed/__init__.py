"""The whole daemon's speed beside its peers. docs/speed.md gives each part's method."""
