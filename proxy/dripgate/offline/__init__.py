"""Commands that analyse a configuration without serving it."""
