"""Encode values, for stored records and for messages between programs."""
