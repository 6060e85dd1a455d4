"""Generation of training scenes: augmented labelled images, and copy-paste compositions of cut-outs."""
