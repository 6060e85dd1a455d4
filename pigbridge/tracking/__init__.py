"""Links detections into tracklets, each of which shows one animal, and reads and evaluates MOT files."""
