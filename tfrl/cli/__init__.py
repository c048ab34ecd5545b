"""What the commands share: flags, config files, and how they start and end."""
