"""vizgrad makes autograd visible."""
