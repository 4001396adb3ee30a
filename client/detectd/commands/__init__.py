"""The commands that talk to a server. Each module offers `command`."""
