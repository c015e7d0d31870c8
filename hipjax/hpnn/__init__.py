"""The hierarchical pyramid neural network: shared layers and training, and a module for each network."""
