"""The FTP source, with or without TLS, built on ftplib."""
