"""These modules tell an operator what goes on: metrics, quality figures and logs."""
