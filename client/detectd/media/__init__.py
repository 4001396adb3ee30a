"""The files that the commands read and write: folders of images, videos, annotated copies."""
