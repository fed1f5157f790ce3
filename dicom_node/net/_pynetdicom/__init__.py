"""The only code that uses pynetdicom's private names."""
