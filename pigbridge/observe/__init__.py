"""The observation stage: runs detection, tracking and segmentation on video, and writes the results to the store."""
