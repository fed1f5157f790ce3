"""A straightforward implementation with the same libraries, for comparison."""
