"""The s3:// source. botocore finds keys and signs; the requests go through our own HTTP client."""
