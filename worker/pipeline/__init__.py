"""The steps from C-STORE to delivery."""
