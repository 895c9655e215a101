"""Turn a planned process into its command, its variables and its bash script."""
