"""The wire formats. Each module turns a request into JSON and frames into a reply, with no I/O."""
