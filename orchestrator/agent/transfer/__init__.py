"""Bring a tree of files up to date from one on another host, over any stream socket."""
