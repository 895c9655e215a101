"""How values are encoded, in stored records and between programs."""
