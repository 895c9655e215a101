"""Find metrics in printed lines and in event files, and sum them up."""
