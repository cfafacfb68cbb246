"""Makes a site for any scheme."""

from tests.support.ftp import FtpSite
from tests.support.sites import FileSite, HttpSite
from tests.support.ssh import SftpSite


def new_site(request, scheme):
    root = request.getfixturevalue("tmp_path") / "site"
    if scheme == "file":
        return FileSite(root, request.getfixturevalue("monkeypatch"))
    if scheme.startswith("ftp"):
        return FtpSite(root, scheme, request.getfixturevalue("ca"))
    return {"http": HttpSite, "sftp": SftpSite}[scheme](root)


def fetcher(site, new_manager):
    """For a fixture: `fetcher(...)(name, **settings)` is a manager whose feed "acme" is that file of the site."""
    return lambda *name, **settings: new_manager({"acme": site.feed(*name, **settings)})
