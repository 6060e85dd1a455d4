"""The local web applications: the pages of `serve`, and the calibration page of `calibrate`."""
