"""Assignment of tracklets to persistent pig identities, with a confidence for each assignment."""
