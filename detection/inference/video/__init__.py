"""Video files, cameras and streams, through OpenCV's FFmpeg."""
