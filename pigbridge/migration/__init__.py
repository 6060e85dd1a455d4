"""Opening of stores, and the migration of the formats that earlier releases wrote."""
