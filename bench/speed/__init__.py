"""The whole daemon's speed beside its peers. docs/bench.md gives each part's method."""
