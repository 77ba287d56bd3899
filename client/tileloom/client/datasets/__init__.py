"""Finding, pairing and labelling the files of a data set."""
