"""The SFTP source, built on paramiko. Needs the extra `sftp`."""
