"""The operating system and its programs: processes, sockets, files, tmux and nvidia-smi."""
