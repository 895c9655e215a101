"""Find TensorBoard's event files, and mirror them to one place."""
