"""The HTTP and HTTPS source, built on requests and urllib3."""
