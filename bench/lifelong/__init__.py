"""The two streams of de Masson d'Autume et al. (2019), arXiv:1906.01076. See docs/bench.md."""
