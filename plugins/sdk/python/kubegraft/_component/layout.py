"""Where componentize-py mounts the folders that `build.py` gives it, in that order."""

SDK = "/0/"
PROJECT = "/1/"
DEPENDENCIES = "/2/"
STANDARD_LIBRARY = "/python/"
