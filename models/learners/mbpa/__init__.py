"""MbPA++ and its ablations (de Masson d'Autume et al. 2019, arXiv:1906.01076)."""
