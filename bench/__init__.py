"""Times Checkrein and other agent libraries against a scripted loopback server. See `python -m bench --help`."""
