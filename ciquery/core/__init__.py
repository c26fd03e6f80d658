"""What every other part uses: the config, errors, times, text and the workspace."""
