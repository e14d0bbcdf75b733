"""What every layer above uses: boxes, messages, errors, safe writes, signals and threads."""
