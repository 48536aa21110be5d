"""The numba loops of word2vec and GloVe. Each is held to the torch `forward` of its model by a test."""
