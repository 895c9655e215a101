"""Read the stacks of live programs from their memory, without stopping or signalling them."""
