"""The programs that the commands run: the daemon, an encode worker and a rebuild."""
