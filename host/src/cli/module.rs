//! A module named on the command line: a file, or an OCI reference.
