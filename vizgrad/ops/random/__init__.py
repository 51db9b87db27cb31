"""Random bits, and the recipes that turn them into the numbers that PyTorch draws."""
