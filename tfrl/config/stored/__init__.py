"""The settings of stored runs: `config.json`, its migrations, trust, and rebuilding a config from it."""
