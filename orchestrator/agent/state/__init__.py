"""What a host keeps for its runs: records, locks, reservations and working copies."""
