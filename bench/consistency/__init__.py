"""The experiments of Laine and Aila 2017: in epochs as in the paper, and as a stream."""
